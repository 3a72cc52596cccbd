type = "csi"
id   = "v"
topology_request { requierd {} }
topology_request { required { topology { segments { zone = "a" } } } }
