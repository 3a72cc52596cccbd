"""The message for a failed op: the right that the token lacks, or the error without secrets."""

from volward.cluster import snapshots
from volward.cluster.errors import NomadError, grpc_code, tidy
from volward.model.errors import Fault
from volward.model.ops import (
    CopyOp,
    Delete,
    DeleteSnapshot,
    Deregister,
    EndCopy,
    FreeName,
    Register,
    Rename,
    StartCopy,
    TakeSnapshot,
    Update,
    VolumeOp,
)
from volward.model.secrets import SecretResolver, without_plugin_text


def explain(op: VolumeOp, error: NomadError, secrets: SecretResolver) -> str:
    volume, text = op.volume, str(error)
    if error.fault is Fault.DENIED and isinstance(op, CopyOp):
        return text if "Variable" in text else _lacks_for_copy(op)
    if error.fault is Fault.DENIED:
        verb = "delete" if isinstance(op, Delete | Deregister) else "create"
        registers = isinstance(op, Register | FreeName) or (
            isinstance(op, Update | Rename) and op.route == "register"
        )
        needs = (
            "csi-write-volume"
            if volume.type == "csi"
            else f"host-volume-{'register' if registers else verb}"
        )
        return f"permission denied: the token needs {needs} in namespace {volume.namespace}"
    is_foreign = isinstance(op, Delete) or (isinstance(op, TakeSnapshot) and not op.is_own)
    if is_foreign and (code := grpc_code(text)):
        return without_plugin_text(f"rpc error: code = {code}")
    text = secrets.scrub(text, volume)  # guard: errors-are-scrubbed
    if isinstance(op, DeleteSnapshot) and (left_out := snapshots.unsendable(volume.secrets)):
        return f"{tidy(text)}; Nomad's header could not carry the secret {', '.join(left_out)}"
    may_lack_them = volume.secrets and grpc_code(text) not in ("", "FailedPrecondition")
    if isinstance(op, DeleteSnapshot) and may_lack_them:
        return f"{tidy(text)}; Nomad before 1.10.2 drops the secrets of this call"
    return tidy(text)


def _lacks_for_copy(op: CopyOp) -> str:
    if not isinstance(op, StartCopy):
        namespace = op.job.namespace if isinstance(op, EndCopy) else op.volume.namespace
        return f"the token needs submit-job in namespace {namespace}"
    types = {side.volume.type for side in (op.job.source, op.job.target) if side}
    mounts = {"csi": "csi-mount-volume", "host": "mount-readwrite on host volumes"}
    needs = " and ".join(["submit-job", *(mounts[each] for each in sorted(types))])
    return f"the token needs {needs} in namespace {op.job.key.namespace}"
