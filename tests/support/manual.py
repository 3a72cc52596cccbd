"""Reading the pages of the manual."""

import re


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.M | re.S)
