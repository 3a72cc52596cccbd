"""Reads the volume files from a folder or a git revision."""
