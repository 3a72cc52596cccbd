"""Root file systems from Debian's packages."""

import re

from guest.harness.cache import run

SUITE = "bookworm"
_UNREAD = ("doc", "info", "locale", "man")


def bootstrap(target, packages, *hooks):
    """Install into a folder or a tar file. Each hook is one of mmdebstrap's, run at the end."""
    run(
        "mmdebstrap",
        "--variant=apt",
        f"--include={','.join(packages)}",
        *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in _UNREAD),
        "--dpkgopt=path-include=/usr/share/man/man[0-9]",  # some packages put links there
        *(f"--aptopt={each}" for each in _download_settings()),
        *(f"--customize-hook={each}" for each in hooks),
        SUITE,
        target,
        *_mirror(),
    )


def _mirror():
    """Return this machine's source for the suite, or nothing for mmdebstrap's default."""
    listing = run("apt-get", "indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)")
    sources = (line.split() for line in listing.splitlines())
    return [address for release, address in sources if release == SUITE][:1]


def _download_settings():
    """Return what this machine's apt is told about proxies and about the dates of a mirror."""
    lines = run("apt-config", "dump").splitlines()
    return [each for each in lines if re.match(r"Acquire::(Check-|https?::Proxy)", each)]
