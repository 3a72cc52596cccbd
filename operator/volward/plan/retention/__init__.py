"""Disks that no job can name: retired ones with their grace, and new ones that were given up."""
