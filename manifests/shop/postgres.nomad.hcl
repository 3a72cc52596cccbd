# The job that db.hcl names in restart_jobs.
job "postgres" {
  group "db" {
    volume "data" {
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "postgres" {
      driver = "docker"

      config {
        image = "postgres:17"
      }

      env {
        PGDATA = "/srv/db/pgdata"
      }

      template {
        data        = "POSTGRES_PASSWORD={{ with nomadVar \"nomad/jobs/postgres\" }}{{ .password }}{{ end }}"
        destination = "secrets/env"
        env         = true
      }

      volume_mount {
        volume      = "data"
        destination = "/srv/db"
      }
    }
  }
}
