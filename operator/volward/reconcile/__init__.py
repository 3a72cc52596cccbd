"""One pass, shared by the commands and the loop: look, plan, act, and look again."""
