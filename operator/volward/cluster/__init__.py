"""Nomad: reaching it, reading it, and writing to it."""
