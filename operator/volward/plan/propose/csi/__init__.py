"""CSI volumes: one module for each action, and a table that picks among them."""
