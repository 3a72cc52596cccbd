"""What shows only when the environments are seen side by side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from volward.model.spec import Problem, Spec


def merged(problems: Mapping[str, Sequence[Problem]]) -> list[Problem]:
    """Each once. One that the base files lack names the environments that have it."""
    base, found = set(problems[""]), defaultdict(list)
    for name, own in problems.items():
        for problem in (each for each in own if each not in base):
            found[problem].append(name)
    named = (
        replace(p, message=f"in {', '.join(names)}: {p.message}") for p, names in found.items()
    )
    return [*problems[""], *named]


def shared_disks(specs: Mapping[str, Sequence[Spec]]) -> Iterator[Problem]:
    """Plugins key storage by name, also across clusters that use one storage system."""
    first: dict[tuple[str, str], str] = {}
    for name, own in specs.items():
        for spec in own:
            disk = spec.volume.plugin_id, spec.volume.name
            is_made = spec.key.type == "csi" and spec.declared_mode == "create" and spec.volume.name
            if is_made and (other := first.setdefault(disk, name)) != name:
                message = (
                    f"{other} and {name} would share the disk named {spec.volume.name[:64]}. Give "
                    'one a name_prefix, with ignore = ["name"] if its volumes exist already'
                )
                yield Problem("error", spec.file, spec.lines["name"], 1, message)
