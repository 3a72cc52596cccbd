"""Programs that the machine lacks come from its distribution's packages, with no root."""

import os
import shutil
import subprocess

import pytest

from sandbox import programs
from sandbox.agent import NOBODY

# Stand-ins that serve any package as a program which prints its libraries and arguments.
APT_GET = """
echo "$*" >> "$XDG_CACHE_HOME/calls"
case "$3" in
  install) printf 'Inst %s (1 stable)\\n' libwrap0 libc6 systemd stunnel4 ;;
  download) shift 3; for each; do : > "$each.deb"; done ;;
esac
"""
DPKG_DEB = """
mkdir -p "$3/usr/bin" "$3/usr/lib"
case "$2" in
  */lib*.deb) : > "$3/usr/lib/$(basename "$2" .deb).so" ;;
  *) printf '#!/bin/sh\\nls "$LD_LIBRARY_PATH"; echo "$@"' > "$3/usr/bin/stunnel" ;;
esac
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives a machine with an empty cache and next to no programs. `install` adds a script."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("mkdir", "basename", "ls"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def add_script(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)

    return add_script


def test_a_missing_program_is_fetched_once_and_runs_with_its_libraries(install, tmp_path):
    install("apt-get", APT_GET)
    install("dpkg-deb", DPKG_DEB)
    path = os.environ["PATH"]
    for _ in range(2):
        with programs.on_path(["stunnel"]) as folder:
            assert subprocess.check_output(["stunnel", "a b"]) == b"libwrap0.so\na b\n"
        assert (os.environ["PATH"], folder.exists()) == (path, False)
    calls = [line.split()[2:] for line in (tmp_path / "calls").read_text().splitlines()]
    assert [call[0] for call in calls] == ["update", "install", "download"]
    assert calls[-1] == ["download", "stunnel4", "libwrap0"]


def test_a_fetched_program_runs_for_a_user_who_cannot_read_the_cache(install, tmp_path):
    install("apt-get", APT_GET)
    install("dpkg-deb", f"umask 077\n{DPKG_DEB}")
    with programs.on_path(["stunnel"]) as folder:
        (tmp_path / "volward").rename(tmp_path / "out of reach")
        user = NOBODY if os.geteuid() == 0 else None
        said = subprocess.check_output([folder / "stunnel"], user=user, env={"PATH": os.defpath})
    assert said == b"libwrap0.so\n\n"


def test_an_installed_program_is_not_fetched(install):
    install("stunnel", "echo installed")
    with programs.on_path(["stunnel"]):
        assert subprocess.check_output(["stunnel"]) == b"installed\n"


def test_without_apt_the_message_names_what_to_install(install):
    install("rsync", "")
    with pytest.raises(programs.MissingProgramError, match=r"^Install stunnel with .* has no apt$"):
        programs.fetch(programs.FOR_COPIES)


def test_a_failed_download_is_explained_and_tried_again(install):
    install("apt-get", "echo 'E: no route' >&2; exit 100")
    install("dpkg-deb", DPKG_DEB)
    with pytest.raises(programs.MissingProgramError, match="apt-get said:\nE: no route"):
        programs.fetch(["stunnel"])
    install("apt-get", APT_GET)
    assert (programs.fetch(["stunnel"])["stunnel"] / "usr/bin/stunnel").exists()
