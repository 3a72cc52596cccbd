"""What runs inside a job that backs up, restores or tends a repository. restic does the work."""
