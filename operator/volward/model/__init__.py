"""The frozen values that every other layer speaks in. No I/O happens here."""
