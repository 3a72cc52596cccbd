"""`volward run`: the loop, and what it shows of itself."""
