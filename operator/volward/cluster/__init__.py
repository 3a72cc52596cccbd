"""Nomad: reaching it, reading it, writing to it, and what volward keeps in it."""
