type = "csi"
id   = "v"
topology_request {
  required {
    topology {
      segments { zone = "a" }
      segments {}
      segments { zone = "b" }
    }
  }
  preferred {
    topology { segments = [{ zone = "a" }, { rack = "r1" }] }
  }
}
