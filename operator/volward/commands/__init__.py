"""What the commands other than `diff`, `apply` and `run` do, apart from click."""
