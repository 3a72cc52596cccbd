"""A model of Nomad and its plugins, with the habits that make them dangerous, for the pure planner.

`Model` has a base class for each part: files, volumes, nodes, jobs, copy jobs and backups.
"""

from support.model.cluster import Model, host_cluster
from support.model.files import WRITER, data, spec
from support.model.jobs import job, mount
from support.model.nodes import ELSEWHERE
from support.model.refusals import RefusedError
from support.model.volumes import OWN_IDS, PLUGIN, SNAPSHOTTING, Disk

__all__ = [
    "ELSEWHERE",
    "OWN_IDS",
    "PLUGIN",
    "SNAPSHOTTING",
    "WRITER",
    "Disk",
    "Model",
    "RefusedError",
    "data",
    "host_cluster",
    "job",
    "mount",
    "spec",
]
