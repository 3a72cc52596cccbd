"""The program inside a copy job. It builds on rsync, and on stunnel between two nodes."""
