"""Which snapshots are taken and deleted. None of it changes a volume, or a plan's ID."""
