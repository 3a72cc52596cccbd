"""Tests on real Nomad agents."""
