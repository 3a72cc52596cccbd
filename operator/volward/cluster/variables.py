"""Nomad Variables under `volward/<name>/`, where all of volward's state lives."""

from volward.cluster.client import Nomad, repeatable, route
from volward.cluster.errors import NomadError, UnreachableError
from volward.cluster.wire import Wire
from volward.model.errors import Fault

ROOT = "volward"
MAX_BYTES = 65_536  # Nomad's limit for one Variable's keys and values
TTL = 10  # in seconds, of a lock on a Variable
DELAY = 5
TAKEOVER = 2 * TTL + DELAY  # how long Nomad keeps the lock of a holder that died
Items = dict[str, str]


class Variable(Wire):
    path: str
    modify_index: int
    modify_time: int = 0  # in nanoseconds
    items: Items | None = None

    def item(self, name: str) -> str:
        return (self.items or {}).get(name, "")


class Variables:
    def __init__(self, nomad: Nomad, namespace: str, name: str) -> None:
        self.nomad = nomad
        self.namespace = namespace
        self.name = name

    def path(self, *parts: str) -> str:
        return "/".join((ROOT, self.name, *parts))

    def read(self, path: str, namespace: str = "") -> Variable | None:
        try:
            # Not by python-nomad, which would double the time to read a large ledger.
            where = namespace or self.namespace
            return self.nomad.read(f"var/{_route(path)}", Variable, large=True, namespace=where)
        except NomadError as error:
            raise self.explain(error, "read", path, namespace) from None

    def listing(self, prefix: str = f"{ROOT}/") -> tuple[dict[str, int], int]:
        """Return the index of each Variable under `prefix`, and of the table of all Variables."""
        try:
            # python-nomad's method for this list does not give the index.
            reply = self.nomad.query("vars", prefix=prefix, namespace=self.namespace)
        except NomadError as error:
            raise self.explain(error, "list", self.path("*")) from None
        found = reply.parse_list(list[Variable])
        return {each.path: each.modify_index for each in found}, reply.raft_index

    @repeatable
    def write(self, path: str, items: Items, expected: int | None = None) -> int:
        """Write a Variable, and return its new index. `expected` makes it a check-and-set."""
        put = self.nomad.variable.create_variable
        try:
            written = self.nomad.call(
                Variable, put, _route(path), {"Items": items}, self.namespace, cas=expected
            )
        except NomadError as error:
            # A write whose reply was lost conflicts with itself when it is repeated.
            if error.status == 409 and (current := self.read(path)) and current.items == items:
                return current.modify_index
            raise self.explain(error, "write", path) from None
        return written.modify_index

    def delete(self, path: str) -> None:
        try:
            self.nomad.send("delete", f"var/{_route(path)}", namespace=self.namespace)
        except NomadError as error:
            # Nomad answers with an empty 204, as any proxy could, so only a read can tell.
            if self.read(path):
                raise self.explain(error, "destroy", path) from None

    def explain(
        self, error: NomadError, capability: str, path: str, namespace: str = ""
    ) -> NomadError:
        where = f"Variable {path} in namespace {namespace or self.namespace}"
        if error.fault is Fault.DENIED:
            message = f'the token is unknown to Nomad, or lacks "{capability}" on {where}'
        elif error.status == 409:
            message = f"{where} was changed by another writer; nothing was overwritten"
        elif isinstance(error, UnreachableError):
            return error
        else:
            message = f"cannot {capability} {where}: {' '.join(str(error).split())[:300]}"
        return type(error)(error.fault, message, error.status)


def _route(path: str) -> str:
    """Return a Variable's path for a URL. Unlike an ID, it has slashes and may end in one."""
    stem = path.removesuffix("/")
    if "" in stem.split("/"):
        raise NomadError(Fault.REFUSED, "Nomad's API cannot address a path with a leading / or //")
    return route(*stem.split("/")) + path[len(stem) :]
