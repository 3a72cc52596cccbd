"""Start-up, and files at and past the limits."""

import sys

from bench.measure import Row, cost, seconds, typical, volward
from support.files import csi_file


def rows(cluster, folder):
    own = typical(lambda: volward("--help", env={}), 9).seconds
    nomad = typical(lambda: cost([cluster.root / "nomad", "--help"], {}), 9).seconds
    python = typical(lambda: cost([sys.executable, "-c", ""], {}), 9).seconds
    yield Row("`--help`", seconds(own), "0.2 s", own < 0.2, seconds(nomad), seconds(python))

    folder.mkdir()

    def validate(tail, expect):
        (folder / "v.hcl").write_text(csi_file() + tail)
        return typical(lambda: volward("validate", folder, env={}, expect=expect))

    floor = f"{validate('', 0)} (a plain file)"
    for work, tail in (
        ("a 50 MB file", f'parameters {{ a = "{"x" * 50_000_000}" }}'),
        ("5,000 levels of nesting", "a {" * 5000 + "}" * 5000),
    ):
        own = validate(tail, 2)
        yield Row(f"Refuse {work}", own, "1 s, 100 MiB", own < (1,) and own.mib < 100, floor=floor)

    def parameters(count):
        pairs = "".join(f'k{number} = "{"x" * 150}"\n' for number in range(count))
        return validate(f"parameters {{\n{pairs}}}", 0)

    tenth, own = parameters(650), parameters(6500)
    met = own.seconds < 10 * tenth.seconds
    yield Row("Read a file at the limits", own, "linear", met, floor=f"{tenth} (a tenth of it)")
