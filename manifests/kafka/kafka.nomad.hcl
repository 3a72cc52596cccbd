# The shape of a replicated service. A real broker also needs its listeners and quorum set.
job "kafka" {
  group "broker" {
    count = 3

    volume "log" {
      type            = "csi"
      source          = "kafka"
      per_alloc       = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "broker" {
      driver = "docker"

      config {
        image = "apache/kafka:4.0.0"
      }

      env {
        KAFKA_LOG_DIRS = "/var/lib/kafka/data"
      }

      volume_mount {
        volume      = "log"
        destination = "/var/lib/kafka/data"
      }

      resources {
        memory = 1024
      }
    }
  }
}
