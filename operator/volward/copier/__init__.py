"""The program inside a copy job. rsync moves the data, and stunnel carries it between nodes."""
