"""Stopping the jobs in `restart_jobs` for a change, and starting them again."""
