"""A GitOps operator for HashiCorp Nomad volumes."""

from volward import aliases

aliases.install()
