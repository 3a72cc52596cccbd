# For `volward apply`, `run`, `freeze`, `thaw`, `retired`, `snapshot`, `backup` and `state`.
#
# To confine it, name each managed namespace in place of "*". A named block replaces the "*" block
# for that namespace, which is why the capabilities are repeated below.
#
# evaluate-job wakes a job that waits for a new CSI volume. Before Nomad 1.11.2, leave it out, and
# write host-volume-write in place of host-volume-delete; only submit-job wakes a job there, which
# would let the token run anything. Before 1.10, leave out the host-volume capabilities.
namespace "*" {
  capabilities = [
    "csi-read-volume", "csi-write-volume", "list-jobs", "read-job", "evaluate-job",
    "host-volume-read", "host-volume-create", "host-volume-register", "host-volume-delete",
  ]

  # Where ${nomad:PATH#ITEM} and a backup's credentials may point. Whoever can merge a volume file
  # can send these to a plugin or a repository.
  variables {
    path "storage/*" { capabilities = ["read"] }
  }
}

# The state namespace.
namespace "default" {
  capabilities = [
    "csi-read-volume", "csi-write-volume", "list-jobs", "read-job", "evaluate-job",
    "host-volume-read", "host-volume-create", "host-volume-register", "host-volume-delete",
  ]

  variables {
    path "storage/*" { capabilities = ["read"] }
    path "volward/*" { capabilities = ["read", "list", "write"] }
  }
}

node { policy = "read" }
plugin { policy = "read" }
