# For restart_jobs on a set, beside apply.hcl and restart.hcl. It lets volward stop one member of a
# job at a time. With restart = "together" it is not needed.
#
# submit-job lets the token run ANY job in these namespaces: any image, with any of their volumes
# mounted, and with whatever else the clients allow a job. It can also replace the jobs that are
# there. alloc-lifecycle lets it stop, restart and signal any of their tasks. So name the namespaces
# of your replicated jobs in place of "*".
#
# A block for a named namespace, in any of the token's policies, replaces the "*" block for it.
# apply.hcl has one for "default", which is why the capabilities are repeated below.
namespace "*" {
  capabilities = ["submit-job", "alloc-lifecycle"]
}

namespace "default" {
  capabilities = ["submit-job", "alloc-lifecycle"]
}
