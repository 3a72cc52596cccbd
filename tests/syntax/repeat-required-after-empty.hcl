type = "csi"
id   = "v"
topology_request {
  required {}
  required { topology { segments { zone = "a" } } }
  required { topology { segments { zone = "b" } } }
  preferred {}
  preferred { topology { segments { zone = "c" } } }
}
