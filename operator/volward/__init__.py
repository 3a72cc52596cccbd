"""A GitOps operator for HashiCorp Nomad volumes."""
