"""What CSI and host volumes have in common."""
