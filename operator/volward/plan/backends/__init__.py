"""All that differs between CSI and host volumes when a disk is replaced."""
