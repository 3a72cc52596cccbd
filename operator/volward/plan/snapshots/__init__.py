"""Which snapshots are taken and deleted. These steps change neither a volume nor a plan's ID."""
