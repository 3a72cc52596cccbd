# For `volward apply`, `run`, `retired`, `snapshot` and `state`.
#
# To confine it, name each managed namespace in place of "*". A named block replaces the "*" block
# for that namespace, which is why the capabilities are repeated below.
#
# submit-job is left out, since it would let the token run anything. Add it if volward is to wake
# the jobs that wait for a new CSI volume. Before Nomad 1.11.2, write host-volume-write in place of
# host-volume-delete; before 1.10, leave out the host-volume capabilities.
namespace "*" {
  capabilities = [
    "csi-read-volume", "csi-write-volume", "list-jobs", "read-job",
    "host-volume-read", "host-volume-create", "host-volume-register", "host-volume-delete",
  ]

  # Where ${nomad:PATH#ITEM} may point. Whoever can merge a volume file can send these to a plugin.
  variables {
    path "storage/*" { capabilities = ["read"] }
  }
}

# The state namespace.
namespace "default" {
  capabilities = [
    "csi-read-volume", "csi-write-volume", "list-jobs", "read-job",
    "host-volume-read", "host-volume-create", "host-volume-register", "host-volume-delete",
  ]

  variables {
    path "storage/*" { capabilities = ["read"] }
    path "volward/*" { capabilities = ["read", "list", "write"] }
  }
}

node { policy = "read" }
plugin { policy = "read" }
