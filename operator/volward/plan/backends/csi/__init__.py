"""How Nomad and its plugins treat a CSI disk."""
