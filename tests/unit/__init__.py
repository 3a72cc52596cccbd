"""Tests that need no cluster, real or modelled."""
