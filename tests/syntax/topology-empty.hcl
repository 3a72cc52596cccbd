type = "csi"
id   = "v"
topology_request {
  required {
    topology {}
    topology { segments { zone = "a" } }
  }
}
