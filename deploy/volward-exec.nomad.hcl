# volward as a system job, without Docker: each client needs volward and git.
# One copy leads and the others stand by.
#
#   nomad acl policy apply -namespace default -job volward volward deploy/policies/apply.hcl
#   nomad job run -var repository=https://git.example.com/ops.git deploy/volward-exec.nomad.hcl
#
# No Nomad token is stored: the job's own identity gets the policy. Anything secret goes in the
# Variable nomad/jobs/volward: git_token, webhook_secret, notify, forge_token, ssh_key, known_hosts,
# allowed_signers, nomad_token. With -var name=NAME, the job and its Variable are volward-NAME.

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

variable "command" {
  description = "`user` must be able to run it, and its Python: not from a home folder, as pipx installs."
  type        = string
  default     = "/usr/local/bin/volward"
}

variable "user" {
  description = "Empty where the Nomad client does not run as root."
  type        = string
  default     = "nobody"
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

  group "volward" {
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

        check_restart {
          limit = 3
          grace = "5m"
        }
      }
    }

    task "volward" {
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.command
        args    = ["run"]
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
        VOLWARD_LISTEN      = "${NOMAD_ADDR_http}"
        VOLWARD_CACHE_DIR   = "${NOMAD_TASK_DIR}/cache"

        VOLWARD_COPY_IMAGE      = var.copy_image
        VOLWARD_COPY_IMAGE_AUTH = var.copy_image_auth

        # git needs a temporary folder to check a signature.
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
          perms       = var.user == "" ? "0600" : "0644" # the client's user owns it
          data        = <<-EOT
            {{ if nomadVarExists "${local.variable}" }}{{ with nomadVar "${local.variable}" }}{{ index . "${template.value}" }}{{ end }}{{ end }}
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
