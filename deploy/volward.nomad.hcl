# volward as a system job, on Docker, podman or raw_exec. One copy leads and the others stand by.
#
#   nomad acl policy apply -namespace default -job volward volward deploy/policies/apply.hcl
#   nomad job run -var repository=https://git.example.com/ops.git -var image=IMAGE deploy/volward.nomad.hcl
#
# No Nomad token is stored: the job's own identity gets the policy. Anything secret goes in the
# Variable nomad/jobs/volward: git_token, webhook_secret, notify, forge_token, ssh_key, known_hosts,
# allowed_signers, nomad_token, and for a private image username and password. With -var name=NAME,
# the job and its Variable are volward-NAME.

variable "repository" {
  type = string
}

variable "ref" {
  type    = string
  default = "main"
}

variable "path" {
  description = "The folder of volume files in the repository."
  type        = string
  default     = "."
}

variable "namespace" {
  description = "Where this job runs, and where volumes go whose files name no namespace."
  type        = string
  default     = "default"
}

variable "name" {
  description = "One set of files. Each has a job of its own, and needs a port of its own."
  type        = string
  default     = "default"
}

variable "environment" {
  description = "Whose blocks are laid over the files. The workflows expect `name` to be the same."
  type        = string
  default     = ""
}

variable "prune" {
  description = "Whether a removed file removes its volume. Set the workflow's VOLWARD_PRUNE alike."
  type        = bool
  default     = false
}

variable "copy_image" {
  description = "volward's image, for the jobs that copy and back up volumes. With none, neither is done."
  type        = string
  default     = ""
}

variable "copy_image_auth" {
  description = "For a private copy_image: the path of a Variable with the items username and password."
  type        = string
  default     = ""
}

variable "node_pool" {
  description = "Empty for the namespace's default pool. With ACLs, \"all\" stalls a client of Nomad 2.0.1."
  type        = string
  default     = ""
}

variable "settings" {
  description = "Any flag as VOLWARD_<FLAG>, such as { VOLWARD_FORGE = \"gitea\" }."
  type        = map(string)
  default     = {}
}

variable "port" {
  description = "For the page, the metrics and the webhook. With 0, Nomad picks one."
  type        = number
  default     = 9464
}

variable "image" {
  description = "Built from deploy/Dockerfile, and pushed where the clients can pull it."
  type        = string
  default     = "volward:0.4.0"
}

variable "command" {
  description = "For raw_exec. `user` must be able to run it, and its Python: not from a home folder, as pipx installs."
  type        = string
  default     = "/usr/local/bin/volward"
}

variable "user" {
  description = "For raw_exec. Empty where the Nomad client does not run as root."
  type        = string
  default     = "nobody"
}

# Two drivers need Nomad 1.11.3. A group that no node can run makes the leader of 1.11.0 and 1.11.1
# panic, and the scheduler of 1.11.2. Before 1.11, it makes `nomad job run` exit with 2.
variable "drivers" {
  description = "Any of docker, podman and raw_exec. Each node runs one copy, with the first of them that it has."
  type        = list(string)
  default     = ["docker"]
}

locals {
  job      = var.name == "default" ? "volward" : "volward-${var.name}"
  variable = "nomad/jobs/${local.job}"
}

job "volward" {
  id        = local.job
  name      = local.job
  type      = "system"
  namespace = var.namespace
  node_pool = var.node_pool

  dynamic "group" {
    for_each = var.drivers
    labels   = [group.value == "docker" ? "volward" : "volward-${group.value}"]

    content {
      dynamic "constraint" {
        for_each = slice(var.drivers, 0, group.key)

        content {
          attribute = format("$${attr.driver.%s}", constraint.value)
          operator  = "is_not_set"
        }
      }

      network {
        port "http" {
          static = var.port
        }
      }

      # With mode "delay", Nomad never gives up on it.
      restart {
        attempts = 5
        interval = "1m"
        delay    = "5s"
        mode     = "delay"
      }

      service {
        name     = replace(local.job, "_", "-")
        provider = "nomad"
        port     = "http"

        check {
          type     = "http"
          path     = "/healthz"
          interval = "10s"
          timeout  = "5s"

          # The grace counts from before the image is pulled.
          check_restart {
            limit = 3
            grace = "5m"
          }
        }
      }

      task "volward" {
        driver = group.value
        user   = group.value == "raw_exec" ? var.user : ""

        dynamic "config" {
          for_each = group.value == "raw_exec" ? [] : ["container"]

          content {
            image           = var.image
            args            = ["run"]
            ports           = ["http"]
            cap_drop        = ["all"]
            readonly_rootfs = true

            auth {
              username = "${REGISTRY_USERNAME}"
              password = "${REGISTRY_PASSWORD}"
            }
          }
        }

        dynamic "config" {
          for_each = group.value == "raw_exec" ? ["process"] : []

          content {
            command = var.command
            args    = ["run"]
          }
        }

        # Time to finish a recreate that is half done.
        kill_timeout = "15s"

        identity {
          env = true
        }

        env = merge({
          NOMAD_ADDR          = "unix://${NOMAD_SECRETS_DIR}/api.sock"
          VOLWARD_SOURCE      = var.repository
          VOLWARD_REF         = var.ref
          VOLWARD_PATH        = var.path
          VOLWARD_NAME        = var.name
          VOLWARD_ENVIRONMENT = var.environment
          VOLWARD_PRUNE       = "${var.prune}"
          VOLWARD_LISTEN      = group.value == "raw_exec" ? "${NOMAD_ADDR_http}" : "0.0.0.0:${NOMAD_PORT_http}"
          VOLWARD_CACHE_DIR   = "${NOMAD_TASK_DIR}/cache"

          VOLWARD_COPY_IMAGE      = var.copy_image
          VOLWARD_COPY_IMAGE_AUTH = var.copy_image_auth

          # git needs a temporary folder to check a signature, and the root is read-only.
          TMPDIR = "${NOMAD_TASK_DIR}"
        }, var.settings)

        template {
          destination = "secrets/volward.env"
          env         = true
          data        = <<-EOT
            {{ if nomadVarExists "${local.variable}" }}{{ with nomadVar "${local.variable}" }}{{ range $item, $value := . }}
            {{ if eq $item "git_token" "webhook_secret" "notify" "forge_token" }}
            VOLWARD_{{ toUpper $item }}={{ toJSON $value.Value }}
            {{ else if eq $item "nomad_token" }}
            NOMAD_TOKEN={{ toJSON $value.Value }}
            {{ else if eq $item "ssh_key" "known_hosts" "allowed_signers" }}
            VOLWARD_{{ toUpper $item }}={{ env "NOMAD_SECRETS_DIR" }}/{{ $item }}
            {{ end }}
            {{ end }}{{ end }}{{ end }}
          EOT
        }

        dynamic "template" {
          for_each = ["ssh_key", "known_hosts", "allowed_signers"]

          content {
            destination = "secrets/${template.value}"
            # The Nomad client's user owns the file, and the task may run as another.
            perms = group.value == "raw_exec" && var.user == "" ? "0600" : "0644"
            data  = <<-EOT
              {{ if nomadVarExists "${local.variable}" }}{{ with nomadVar "${local.variable}" }}{{ index . "${template.value}" }}{{ end }}{{ end }}
            EOT
          }
        }

        # With an empty login, Docker and podman fall back on the client's own credentials.
        dynamic "template" {
          for_each = group.value == "raw_exec" ? [] : ["container"]

          content {
            destination = "secrets/registry.env"
            env         = true
            change_mode = "noop"
            data        = <<-EOT
              REGISTRY_USERNAME=""
              REGISTRY_PASSWORD=""
              {{ if nomadVarExists "${local.variable}" }}{{ with nomadVar "${local.variable}" }}{{ range $item, $value := . }}
              {{ if eq $item "username" "password" }}
              REGISTRY_{{ toUpper $item }}={{ toJSON $value.Value }}
              {{ end }}
              {{ end }}{{ end }}{{ end }}
            EOT
          }
        }

        resources {
          cpu    = 100
          memory = 256
        }
      }
    }
  }
}
