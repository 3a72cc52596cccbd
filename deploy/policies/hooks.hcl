# For volumes with `hooks`. Give it beside apply.hcl, and only in the namespaces that have such volumes.
#
# Nomad has no right for actions alone. volward runs only the actions that a job declares, but
# whoever holds this token can run ANY command in ANY task of these namespaces, and read its secrets.

namespace "*" {
  capabilities = [
    "alloc-exec",
    # Only for raw_exec tasks, where it means running commands on the node itself:
    # "alloc-node-exec",
  ]
}
