type = "csi"
id   = "v"
topology_request {
  required { topology { segments { zone = "a" } } }
  required { zone = "b" }
}
