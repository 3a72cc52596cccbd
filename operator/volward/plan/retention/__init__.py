"""Disks that no job can name: retired disks in their grace, and abandoned staging disks."""
