# For restart_jobs, beside apply.hcl, on Nomad 1.9 to 1.11.1, which have no narrower rights.
#
# submit-job lets the token run ANY job in these namespaces, with any of their volumes mounted. So
# name the namespaces that use restart_jobs in place of "*".
#
# A block for a named namespace, in any of the token's policies, replaces the "*" block for it.
# apply.hcl has one for "default", which is why the capabilities are repeated below.
namespace "*" {
  capabilities = ["submit-job", "csi-mount-volume"]
}

namespace "default" {
  capabilities = ["submit-job", "csi-mount-volume"]
}

# To start a job, Nomad wants the right to mount each of its host volumes, static ones too. A job
# that runs a CSI plugin also needs csi-register-plugin above.
host_volume "*" { policy = "write" }
