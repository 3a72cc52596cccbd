type = "csi"
id   = "v"
name {}
name = "db"
