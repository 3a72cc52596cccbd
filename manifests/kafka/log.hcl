# kafka[0], kafka[1] and so on: as many as the job beside this file needs.
type         = "csi"
id           = "kafka"
name         = "kafka"
plugin_id    = "folders"
capacity_min = "100GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

volward {
  per_alloc { job = "kafka" }
}
