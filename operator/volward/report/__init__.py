"""Plans and statuses for people and for programs."""
