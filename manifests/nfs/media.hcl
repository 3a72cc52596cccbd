# For the plugin in deploy/plugins/nfs.nomad.hcl. NFS enforces no size, so none is given.
type      = "csi"
id        = "media"
name      = "media"
plugin_id = "nfs"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

mount_options {
  mount_flags = ["noatime", "nfsvers=4.1"]
}
