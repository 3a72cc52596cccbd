"""How Nomad and its nodes treat a host volume."""
