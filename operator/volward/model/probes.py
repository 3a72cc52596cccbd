"""A probe is an empty host volume that is made only to have Nomad judge constraints on a node."""

from volward.model.volume import STAGING_PREFIX, Key, Volume, digest

# Every node has it, and its folders are its own. Another plugin could answer the probe with the
# data of a volume, which the probe's delete would then erase.
PLUGIN = "mkdir"
_STEM = f"{STAGING_PREFIX}probe-"


def is_probe(volume: Volume) -> bool:
    return (volume.type, volume.plugin_id) == ("host", PLUGIN) and volume.name.startswith(_STEM)


def family(key: Key) -> str:
    """Return the prefix that the names of this volume's probes share."""
    return _STEM + digest(key)


def family_of(probe: Volume) -> str:
    return probe.name.rpartition("-")[0]


def name(key: Key, question: str) -> str:
    """Return a probe's name. `question` is a digest of all that its answer depends on."""
    return f"{family(key)}-{question}"
