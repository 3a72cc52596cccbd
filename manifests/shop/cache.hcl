type      = "host"
name      = "cache"
plugin_id = "mkdir"

parameters {
  mode = "0750"
}

# Nothing here is worth keeping.
volward {
  recreate  = "discard"
  on_remove = "delete"
}
