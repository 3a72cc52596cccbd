"""The program inside a copy job. rsync moves most data, and stunnel carries it between nodes."""
