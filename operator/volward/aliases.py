"""Keeps the first release's imports working, each with a DeprecationWarning."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# For each module of that release, where to look for the names that it no longer has.
_MODULES = {
    "daemon.web": ("daemon.page",),
    "reconcile.history": ("reconcile.last_versions",),
    "apply": ("apply.executor", "apply.steps", "model.ops"),
    "cli.options": ("cli.options",),
    "cluster.fleet": ("cluster.nodes", "cluster.plugins"),
    "cluster.keyring": ("cluster.secrets",),
    "daemon.board": ("daemon.tracker",),
    "daemon.feed": ("daemon.poller",),
    "model.live": ("model.live",),
    "model.ops": ("model.ops",),
    "model.secrets": ("model.secrets",),
    "plan.audit": ("checks.audit",),
    "plan.fields": ("plan.rules.fields",),
    "plan.requests": ("checks.jobs",),
    "plan.world": ("plan.inputs",),
    "reconcile.by_hand": ("commands.retired",),
    "reconcile.inspect": ("commands.cluster",),
    "reconcile.look": ("reconcile.state",),
    "reconcile.offline": ("commands.files",),
    "reconcile.reconciler": ("reconcile.reconciler",),
    "report.words": ("report.phrases",),
}
_NAMES = {
    "Applier": "Executor",
    "Board": "StatusTracker",
    "Feed": "SourcePoller",
    "Keyring": "SecretResolver",
    "KeyringReader": "SecretReader",
    "Lookout": "StateReader",
    "Setback": "OpFailure",
    "Snapshot": "ClusterState",
    "Steering": "PassOptions",
    "WORKERS_PER_PLUGIN": "CALLS_PER_PLUGIN",
    "World": "PlanInputs",
    "lookout": "state_reader",
}
# Attributes, and keywords of methods.
_MEMBERS = {
    "plan.inputs:PlanInputs": {"snapshot": "cluster", "keyring": "secrets", "setbacks": "failures"},
    "reconcile.state:StateReader": {"look": "read", "keyring": "secrets"},
    "reconcile.reconciler:Reconciler": {"lookout": "reader", "steering": "options"},
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("volward.") or name.removeprefix("volward.") not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


class _Loader(SourceFileLoader):
    """Loads a module's file, if it still has one, and lets it answer for its former names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = partial(_find, self.name)


def _find(former: str, name: str) -> Any:
    # `from package import module` asks here first, and must not start another import.
    is_module = PathFinder.find_spec(name, vars(sys.modules[former]).get("__path__", ()))
    homes = () if is_module or name.startswith("_") else _MODULES[former.removeprefix("volward.")]
    for home in homes:
        module, new = import_module(f"volward.{home}"), _NAMES.get(name, name)
        if new in vars(module):
            _warn(f"{former}.{name}", f"{module.__name__}.{new}")
            if home.startswith(("plan.", "reconcile.")):
                _add_former_members()
            return vars(module)[new]
    raise AttributeError(f"module {former!r} has no attribute {name!r}")


@cache
def _add_former_members() -> None:
    """Only once a former name is used, so that other callers pay nothing."""
    for place, names in _MEMBERS.items():
        module, _, name = place.partition(":")
        cls = getattr(import_module(f"volward.{module}"), name)
        for old, new in names.items():
            setattr(cls, old, property(partial(_member, old, new)))
        for method in vars(cls).keys() & {"__init__", "apply"}:
            setattr(cls, method, _taking_keywords(getattr(cls, method), names))


def _member(old: str, new: str, instance: object) -> Any:
    _warn(f"{type(instance).__name__}.{old}", new)
    return getattr(instance, new)


def _taking_keywords(method: Callable[..., Any], names: dict[str, str]) -> Callable[..., Any]:
    @wraps(method)
    def renaming(*arguments: Any, **keywords: Any) -> Any:
        for old in keywords.keys() & names:
            _warn(f"the keyword {old}", names[old])
            keywords[names[old]] = keywords.pop(old)
        return method(*arguments, **keywords)

    return renaming


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{old} is deprecated; use {new}", DeprecationWarning, stacklevel=3)
