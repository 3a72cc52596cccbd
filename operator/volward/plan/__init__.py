"""The planner: from files, cluster, ledger and the time to a decision for each volume.

It is pure. A decision holds the next steps only; after them the pass looks at the cluster again.
"""

from volward.plan.planner import plan

__all__ = ["plan"]
