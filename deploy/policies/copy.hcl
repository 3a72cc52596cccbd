# For copy jobs and backups, beside apply.hcl. Only a volward with --copy-image needs it.
#
# submit-job lets the token run ANY job in these namespaces: any image, as root in its container,
# with any of their volumes mounted, and with whatever else the clients allow a job. It can also
# stop or replace the jobs that are there. read-logs shows the output of them all. So name the
# namespaces whose volumes are moved or backed up in place of "*". Without backups, attach this only
# for a move.
#
# A block for a named namespace, in any of the token's policies, replaces the "*" block for it.
# apply.hcl has one for "default", which is why the capabilities are repeated below.
namespace "*" {
  capabilities = ["submit-job", "csi-mount-volume", "read-logs"]

  # The key of a copy between two nodes, a backup's credentials, and the login to the registry.
  variables {
    path "nomad/jobs/volward-copy-*" { capabilities = ["read", "list", "write", "destroy"] }
  }
}

namespace "default" {
  capabilities = ["submit-job", "csi-mount-volume", "read-logs"]

  variables {
    path "nomad/jobs/volward-copy-*" { capabilities = ["read", "list", "write", "destroy"] }
  }
}

# Nomad has no namespaces for this right: it covers every host volume, static ones too.
host_volume "*" { policy = "write" }
