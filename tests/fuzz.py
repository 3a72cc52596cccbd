"""`make fuzz`: coverage-guided bytes against the reader, starting from the syntax samples."""

import sys

import atheris

with atheris.instrument_imports(include=["volward"]):
    from support.generated import check_any_bytes

atheris.Setup(sys.argv, check_any_bytes)
atheris.Fuzz()
