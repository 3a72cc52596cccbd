"""`make bench`: volward beside the `nomad` CLI and the bare API, in one run on the sandbox."""
