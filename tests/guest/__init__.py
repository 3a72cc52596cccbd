"""Tests on real Docker and real mounts, in an emulated guest. `make test-guest` runs them."""
