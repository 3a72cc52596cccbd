"""Which backups, restore tests and deletes are due, and the next step for each run."""
