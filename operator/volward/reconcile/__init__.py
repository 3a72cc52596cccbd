"""One pass, shared by the commands and the loop: read, plan, apply, and read again."""
