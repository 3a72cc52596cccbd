type = "csi"
id   = "v"
topology_request { required { topology { segments { zone = "a" } } } }
topology_request {}
