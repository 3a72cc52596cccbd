"""`volward run`: the loop, with its web page, metrics and published status."""
