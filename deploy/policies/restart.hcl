# For restart_jobs, beside apply.hcl, on Nomad 1.11.2 and later.
#
# The token can stop and scale any job in these namespaces, and revert it to any version that Nomad
# still has. It cannot submit a new one. To confine it, name each namespace in place of "*".
#
# A block for a named namespace, in any of the token's policies, replaces the "*" block for it.
# apply.hcl has one for "default", which is why the capabilities are repeated below.
namespace "*" {
  capabilities = [
    "deregister-job", "revert-job", "tag-job-version", "stable-job", "scale-job", "evaluate-job",
    "plan-job", "csi-mount-volume",
  ]
}

namespace "default" {
  capabilities = [
    "deregister-job", "revert-job", "tag-job-version", "stable-job", "scale-job", "evaluate-job",
    "plan-job", "csi-mount-volume",
  ]
}

# To start a job, Nomad wants the right to mount each of its host volumes, static ones too. A job
# that runs a CSI plugin also needs csi-register-plugin above.
host_volume "*" { policy = "write" }
