# Defaults for every volume in this folder and below. The first two are also the built-in ones.
volward {
  recreate  = "safe"   # an edit that cannot be made in place copies the disk
  on_remove = "retain" # a volume outlives its file

  max_capacity = "2TiB" # 20TiB for 20GiB is blocked, since a disk never shrinks

  # With --environment, one of these is laid over the files. Staging can share prod's cluster.
  environment "staging" {
    namespace    = "staging"
    name_prefix  = "staging-"
    max_capacity = "1TiB"
  }

  environment "prod" {
    window {
      cron     = "0 2 * * 6"
      duration = "4h"
    }
  }
}
