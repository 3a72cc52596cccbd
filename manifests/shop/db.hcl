type         = "csi"
id           = "db"
name         = "db"
plugin_id    = "folders"
capacity_min = "10GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type     = "ext4"
  mount_flags = ["noatime"]
}

parameters {
  pool = "hdd"
}

secrets {
  key = "${nomad:storage/folders#key}"
}

volward {
  restart_jobs = ["postgres"]

  snapshots {
    before_change = true
    keep          = 7
  }

  environment "staging" {
    capacity_min = "500GiB"
    clone_from   = "default/db" # starts as a copy of prod's
    snapshots {}
  }

  environment "prod" {
    capacity_min = "500GiB"

    snapshots {
      cron          = "0 3 * * *"
      before_change = true
      keep          = 14
    }
  }
}
