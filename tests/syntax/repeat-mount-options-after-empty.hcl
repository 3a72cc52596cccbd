type = "csi"
id   = "v"
mount_options {}
mount_options { fs_type = "xfs" }
