# For `volward diff`, `status`, `audit`, `export`, `state export`, `snapshot list`, `backup list`
# and `run --dry-run`. It allows no write.
#
# To confine it, name each managed namespace in place of "*". A named block replaces the "*" block
# for that namespace, which is why the capabilities are repeated below. Before Nomad 1.10, leave out
# host-volume-read.
namespace "*" {
  capabilities = ["csi-read-volume", "host-volume-read", "list-jobs", "read-job"]
}

# The state namespace.
namespace "default" {
  capabilities = ["csi-read-volume", "host-volume-read", "list-jobs", "read-job"]

  # Not volward/*/key, with which guesses at a secret could be tested against the ledger.
  variables {
    path "volward/*/calls" { capabilities = ["read", "list"] }
    path "volward/*/freeze" { capabilities = ["read", "list"] }
    path "volward/*/history/*" { capabilities = ["read", "list"] }
    path "volward/*/jobs/*" { capabilities = ["read", "list"] }
    path "volward/*/ledger/*" { capabilities = ["read", "list"] }
    path "volward/*/locks/leader" { capabilities = ["read"] }
    path "volward/*/snapshots/*" { capabilities = ["read", "list"] }
    path "volward/*/source" { capabilities = ["read", "list"] }
    path "volward/*/status" { capabilities = ["read", "list"] }
  }
}

node { policy = "read" }
plugin { policy = "read" }
