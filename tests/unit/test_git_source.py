"""Reading volume files from a git remote: names, refs, signatures and errors."""

import base64
import re
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from sandbox.agent import free_ports
from support import tls
from support.command import git
from support.files import csi_file
from support.ssh import ssh_server
from volward.manifest.loader import Loader
from volward.model.errors import VolwardError
from volward.source import folder
from volward.source.git import GitError, canonical
from volward.source.remote import Access, Remote

pytestmark = pytest.mark.programs


def fetched(repo, url=None, ref="", path="volumes", **access):
    remote = Remote(url or repo.url, ref, path, repo.work / "cache", Access(**access))
    remote.fetch()
    return remote.tree()


def key_pair(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


def test_a_remote_has_one_name_however_it_is_spelt():
    spellings = [
        "git@Git.example.com:ops/Volumes.git",
        "ssh://git@git.example.com:2222/ops/volumes",
        "https://user:token@git.example.com/ops/volumes.git/",
    ]
    assert set(map(canonical, spellings)) == {"git.example.com/ops/volumes"}


def test_a_commit_reads_as_its_checkout_does(repo):
    volumes = repo.work / "volumes"
    (repo.work / "volward.hcl").write_text("volward { paused = true }")
    (volumes / ".hidden").mkdir()
    (volumes / ".hidden" / "x.hcl").write_text(csi_file("x"))
    (volumes / "a large.json").write_text('{"type": "csi", "id": "' + "x" * 3_000_000 + '"}')
    (volumes / "link.hcl").symlink_to("db.hcl")
    (volumes / "é\n.hcl").write_text(csi_file("odd"))
    git(repo.work, "add", "volward.hcl")
    repo.push()
    theirs, ours = (
        Loader("default").load(tree) for tree in (fetched(repo), folder.read([str(volumes)]))
    )
    for desired in (theirs, ours):
        assert [(spec.key.id, spec.settings.paused) for spec in desired.specs] == [
            ("db", True),
            ("odd", True),
        ]
        told = [problem.message[:15] for problem in desired.problems]
        assert told == ["a symbolic link", "larger than 1 M"]
    assert (theirs.origin, theirs.paths, theirs.unread) == (ours.origin, ours.paths, ours.unread)


def test_a_ref_is_a_branch_a_tag_or_a_commit_and_a_branch_wins(repo):
    first = repo.commit()
    git(repo.work, "tag", "-a", "-m", "Tag", "v1")
    git(repo.work, "tag", "main")
    git(repo.work, "commit", "-q", "--allow-empty", "-m", "Second")
    git(repo.work, "push", "-q", "--tags", "origin", "HEAD:refs/heads/main")
    second = git(repo.work, "rev-parse", "HEAD")
    found = [fetched(repo, ref=ref).revision for ref in ("", "main", "v1", first, first[:10])]
    assert found == [second, second, first, first, first]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"url": "file:///no/such.git"}, "cannot fetch file:///no/such.git"),
        ({"ref": "nope"}, "no branch, tag or commit nope"),
        ({"ref": "--output=x"}, "no branch, tag or commit"),
        ({"path": "nope"}, "has no path nope"),
    ],
)
def test_a_wrong_source_is_one_clear_line(repo, wrong, cause):
    repo.push()
    with pytest.raises(GitError, match=cause) as raised:
        fetched(repo, **wrong)
    assert "\n" not in str(raised.value)


def test_only_commits_signed_by_a_listed_key_are_accepted(repo):
    signers = repo.work / "signers"
    signers.write_text(f"* {key_pair(repo.work / 'listed')}")
    key_pair(repo.work / "stranger")

    def signed_by(key):
        settings = ("commit.gpgsign=true", "gpg.format=ssh", f"user.signingkey={repo.work / key}")
        return [word for setting in settings for word in ("-c", setting)]

    good = repo.push("Signed", *signed_by("listed"))
    remote = Remote(
        repo.url, "main", "volumes", repo.work / "cache", Access(allowed_signers=str(signers))
    )
    remote.fetch()
    for options in ([], signed_by("stranger")):
        repo.push("Not signed well", *options)
        with pytest.raises(GitError, match="not signed"):
            remote.fetch()
        assert remote.tree().revision == good


@pytest.mark.parametrize("password", ["a/b", "a#b", "a?b", "a@b/c", "12/b", "a:b[", "a%2Fb", "a b"])
@pytest.mark.parametrize("scheme", ["https", "HTTP", "git"])
def test_a_password_in_the_url_is_in_no_error_and_no_name(repo, scheme, password):
    place = f"127.0.0.1:{free_ports(1)[0]}/ops.git"
    url = f"{scheme}://me:{password}-hunter2@{place}"
    assert canonical(url) == "127.0.0.1/ops"
    with pytest.raises(GitError, match=f"cannot fetch .*{place}") as raised:
        fetched(repo, url)
    assert not re.search(f"hunter2|me:{re.escape(password[0])}", str(raised.value))


@pytest.mark.parametrize(
    "url",
    ["me:hunter2@localhost/ops.git", "https://me:1/hunter2@forge/ops", "https://me:hunter2@["],
)
def test_a_url_that_cannot_be_read_is_refused_and_not_shown(tmp_path, url):
    with pytest.raises(VolwardError, match="URL") as raised:
        Remote(url, "", ".", tmp_path, Access())
    assert "hunter2" not in str(raised.value)


def test_an_at_sign_in_the_path_is_no_password():
    assert canonical("https://git.example.com:8443/a@b/ops") == "git.example.com/a@b/ops"


@pytest.mark.parametrize("in_url", [False, True])
def test_an_https_token_opens_the_repository_and_is_in_no_process_list(repo, monkeypatch, in_url):
    token, seen = "s3cret/t0#k?e@n", []

    class Guarded(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=repo.work)

        def do_GET(self):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    seen.extend([" ".join(child.cmdline())] if "git" in child.name() else [])
            if (
                self.headers["Authorization"]
                == "Basic " + base64.b64encode(f"me:{token}".encode()).decode()
            ):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

        def log_message(self, *_):
            pass

    commit = repo.push()
    git(repo.bare, "update-server-info")
    certificates = tls.certificates(repo.work)
    monkeypatch.setenv("GIT_SSL_CAINFO", certificates.authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"localhost:{server.server_port}/remote.git"

        def fetch(secret):
            if in_url:
                return fetched(repo, f"https://me:{secret}@{place}")
            return fetched(repo, f"https://{place}", user="me", token=secret)

        assert fetch(token).revision == commit
        with pytest.raises(GitError, match="Authentication failed") as raised:
            fetch(f"not-{token}")
        with pytest.raises(GitError, match="if it is private, set VOLWARD_GIT_TOKEN"):
            fetched(repo, f"https://{place}")
        server.shutdown()
    assert any("remote-https" in line for line in seen)
    stored = "".join(
        path.read_text(errors="replace")
        for path in (repo.work / "cache").rglob("*")
        if path.is_file()
    )
    assert token not in "".join(seen) + str(raised.value) + stored


def test_an_ssh_key_opens_the_repository(repo):
    """On a real SSH connection, to a server that knows one key."""
    commit = repo.push()
    with ssh_server(repo.work, key_pair(repo.work / "deploy key")) as (port, known_hosts):
        url = f"ssh://git@127.0.0.1:{port}{repo.bare}"
        access = {"ssh_key": str(repo.work / "deploy key"), "known_hosts": str(known_hosts)}
        assert fetched(repo, url, **access).revision == commit
        key_pair(repo.work / "other")
        with pytest.raises(GitError, match=r"Permission denied.*give --ssh-key"):
            fetched(repo, url, **access | {"ssh_key": str(repo.work / "other")})
        known_hosts.write_text("")
        with pytest.raises(GitError, match="give --known-hosts"):
            fetched(repo, url, **access)
