# democratic-csi's nfs-client driver: each volume is a folder on an NFS export that you already have.
# manifests/nfs/media.hcl is a volume for it.
#
#   docker buildx imagetools inspect democraticcsi/democratic-csi:v1.9.0   # prints the digest
#   nomad job run -var server=nas.example.com -var export=/tank/nomad -var digest=sha256:… \
#     deploy/plugins/nfs.nomad.hcl
#
# It mounts the export as a Docker volume, so it is placed only on a client whose configuration has
#
#   plugin "docker" {
#     config {
#       volumes { enabled = true }
#     }
#   }
#
# This is the controller. Each client that mounts the volumes also needs the same image as a
# privileged system job, with --csi-mode=node and a csi_plugin of type "node".

variable "server" {
  type = string
}

variable "export" {
  type = string
}

variable "digest" {
  description = "Of the image. A tag could change under a plugin that holds the keys to the data."
  type        = string

  validation {
    condition     = regex_replace(var.digest, "^sha256:[0-9a-f]{64}$", "pinned") == "pinned"
    error_message = "Give the image's digest, as sha256: and 64 hex digits."
  }
}

job "nfs-controller" {
  priority = 90

  constraint {
    attribute = "${attr.driver.docker.volumes.enabled}"
    value     = "true"
  }

  group "controller" {
    # Nomad's defaults give up on a task that keeps failing, and nobody notices a dead controller:
    # what is mounted keeps working. So restart a few times, then move, and never stop trying.
    restart {
      attempts = 3
      interval = "5m"
      delay    = "10s"
      mode     = "fail"
    }

    reschedule {
      unlimited      = true
      delay          = "15s"
      delay_function = "exponential"
      max_delay      = "5m"
    }

    task "controller" {
      driver = "docker"

      config {
        image = "democraticcsi/democratic-csi:v1.9.0@${var.digest}"
        args = [
          "--csi-mode=controller",
          "--csi-name=org.democratic-csi.nfs-client",
          "--csi-version=1.5.0",
          "--server-socket=/csi/csi.sock",
          "--driver-config-file=${NOMAD_TASK_DIR}/driver.json",
          "--log-level=info",
        ]

        # The controller makes and copies the folders, so it needs the export itself.
        mount {
          type   = "volume"
          target = "/export"

          volume_options {
            driver_config {
              name = "local"

              options {
                type   = "nfs"
                o      = "addr=${var.server},nfsvers=4.1"
                device = ":${var.export}"
              }
            }
          }
        }
      }

      csi_plugin {
        id        = "nfs"
        type      = "controller"
        mount_dir = "/csi"
      }

      template {
        destination = "local/driver.json"
        data = jsonencode({
          driver = "nfs-client"
          nfs = {
            shareHost          = var.server
            shareBasePath      = var.export
            controllerBasePath = "/export"
            dirPermissionsMode = "0777"
          }
        })
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
