"""Reaching Nomad by the same variables as its CLI, on an agent that demands mutual TLS."""

import base64
import gc
import shutil
import socket
import socketserver
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
from urllib3 import HTTPConnectionPool

from sandbox import binary
from sandbox.agent import Agent
from sandbox.cluster import eventually
from support.command import run
from support.files import csi_file
from support.proxy import Proxy
from support.tls import certificates
from volward.cluster.client import Nomad
from volward.cluster.connection import MAX_IDLE_CONNECTIONS, Connection
from volward.cluster.errors import NomadError


@pytest.fixture(scope="module")
def secure():
    """The variables that reach a server with mutual TLS, and another authority's certificates."""
    with tempfile.TemporaryDirectory(prefix="vw", dir="/tmp") as folder:
        root = Path(folder)
        root.chmod(0o755)
        shutil.copy(binary.nomad(), root / "nomad")
        own, agent = certificates(root), Agent("s1", root)
        agent.configure(f"""
            server {{ enabled = true  bootstrap_expect = 1  raft_multiplier = 1 }}
            tls {{
              http = true  rpc = true  verify_https_client = true
              ca_file = "{own.authority}"  cert_file = "{own.server[0]}"
              key_file = "{own.server[1]}"
            }}
        """)
        env = {
            "NOMAD_ADDR": f"https://127.0.0.1:{agent.http}",
            "NOMAD_CACERT": own.authority,
            "NOMAD_CLIENT_CERT": own.client[0],
            "NOMAD_CLIENT_KEY": own.client[1],
        }
        agent.start()
        try:
            eventually(lambda: "initialized keyring" in agent.log.read_text(), "the server")
            yield env, certificates(root)
        finally:
            agent.kill()


@pytest.fixture
def reach(secure, tmp_path):
    """An apply, which reads, lists, locks and writes. The volume then waits for its plugin."""
    file = tmp_path / "db.hcl"
    file.write_text(csi_file())
    return lambda **env: run("apply", file, "--name", tmp_path.name[-30:], env=secure[0] | env)


@pytest.mark.agents
class TestMutualTls:
    def test_the_right_certificates_get_in(self, reach):
        assert "plugin folders is not running" in reach().expect(1).out

    def test_a_folder_of_authorities_needs_no_hashed_names(self, secure, reach, tmp_path):
        (folder := tmp_path / "authorities").mkdir()
        shutil.copy(secure[1].authority, folder / "a.pem")
        shutil.copy(secure[0]["NOMAD_CACERT"], folder / "b.pem")
        reach(NOMAD_CACERT=None, NOMAD_CAPATH=str(folder)).expect(1)

    def test_a_wrong_authority_is_refused_unless_verification_is_off(self, secure, reach):
        for authority in (secure[1].authority, None):
            (line,) = reach(NOMAD_CACERT=authority).expect(2).err.splitlines()
            assert f"{secure[0]['NOMAD_ADDR']}: TLS:" in line
            reach(NOMAD_CACERT=authority, NOMAD_SKIP_VERIFY="true").expect(1)

    def test_the_server_name_is_verified(self, reach):
        reach(NOMAD_TLS_SERVER_NAME="server.global.nomad").expect(1)
        assert "mismatch" in reach(NOMAD_TLS_SERVER_NAME="other.global.nomad").expect(2).err

    def test_a_missing_or_foreign_client_certificate_is_one_line(self, secure, reach):
        for certificate, key in ((None, None), secure[1].client):
            result = reach(NOMAD_CLIENT_CERT=certificate, NOMAD_CLIENT_KEY=key).expect(2)
            assert len(result.err.splitlines()) == 1
            assert secure[0]["NOMAD_ADDR"] in result.err

    @pytest.mark.parametrize("variable", ["NOMAD_CACERT", "NOMAD_CLIENT_KEY"])
    def test_an_unreadable_file_names_its_variable(self, reach, variable):
        assert variable in reach(**{variable: "/no/such/file"}).expect(2).err

    def test_every_kind_of_request_verifies(self, secure):
        """python-nomad by itself would verify nothing."""

        nomad = Nomad(secure[0] | {"NOMAD_CACERT": secure[1].authority})
        for request in (lambda: nomad.send("put", "var/a"), lambda: nomad.read("var/a", dict)):
            with pytest.raises(NomadError, match="TLS: unable to get local issuer"):
                request()


def test_a_unix_socket(site):
    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", site.cluster.servers[0].http)) as nomad:
                threading.Thread(target=pump, args=(nomad, self.request), daemon=True).start()
                pump(self.request, nomad)

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    path = f"{site.cluster.root}/{site.ns}.sock"
    with socketserver.ThreadingUnixStreamServer(path, Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        site.csi()
        site.apply(NOMAD_ADDR=f"unix://{path}").expect(0)
        site.diff(NOMAD_ADDR=None, NOMAD_UNIX_ADDR=f"unix://{path}").expect(0)
        server.shutdown()
    assert site.ids() == ["db"]


@pytest.mark.parametrize(
    ("address", "is_local"),
    [
        ("unix:///run/api.sock", True),
        ("http://localhost:4646", True),
        ("https://[::1]", True),
        ("http://localhost.example", False),
        ("https://192.0.2.1:4646", False),
    ],
)
def test_which_agents_are_local(address, is_local):
    assert Connection.from_env({"NOMAD_ADDR": address}).is_local == is_local


@pytest.mark.parametrize("is_local", [True, False])
def test_lists_and_the_ledger_come_compressed_over_a_network(site, monkeypatch, is_local):
    compressed, urlopen = set(), HTTPConnectionPool.urlopen

    def watched(pool, method, url, *arguments, **options):
        response = urlopen(pool, method, url, *arguments, **options)
        if response.headers.get("Content-Encoding") == "gzip":
            compressed.add((method, url.partition("?")[0]))
        return response

    site.csi()
    monkeypatch.setattr(Connection, "is_local", is_local)
    monkeypatch.setattr(HTTPConnectionPool, "urlopen", watched)
    site.apply().expect(0)
    site.diff().expect(0)
    large = {("GET", "/v1/volumes"), ("GET", f"/v1/var/volward/{site.ns}/ledger/0")}
    small = {("GET", "/v1/volume/csi/db"), ("PUT", "/v1/volume/csi/db/create")}
    assert compressed & (large | small) == (set() if is_local else large)


def test_every_request_has_the_region_and_the_login(site, proxy):
    site.csi()
    site.apply(NOMAD_REGION="global", NOMAD_HTTP_AUTH="ops:pä:ss").expect(0)
    login = "Basic " + base64.b64encode("ops:pä:ss".encode()).decode()
    assert {each.headers["Authorization"] for each in proxy.requests} == {login}
    assert all("region=global" in each.target for each in proxy.requests)
    assert "region" in site.diff(NOMAD_REGION="mars").expect(2).err


def test_a_login_in_the_address_is_sent_and_never_shown(site, proxy):
    site.csi()
    address = proxy.address.replace("//", "//ops:hunter2@")
    site.diff(NOMAD_ADDR=address).expect(1)
    assert base64.b64decode(proxy.requests[0].headers["Authorization"][6:]) == b"ops:hunter2"
    proxy.before = lambda request: (302, b"")
    assert "hunter2" not in site.diff(NOMAD_ADDR=address).expect(2).err


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_the_token_never_follows_a_redirect(site, proxy, method):
    site.csi()
    with Proxy(site.cluster.address) as elsewhere:
        proxy.before = lambda request: (
            (307, b"", ("Location", elsewhere.address + request.target))
            if request.method == method
            else None
        )
        assert "redirect" in site.apply().expect(2).err
    assert elsewhere.requests == []


def test_it_backs_off_on_429(site, proxy):
    for number in range(20):
        site.csi(f"v{number}")
    turn = count()
    proxy.before = lambda request: (429, b"too many") if next(turn) % 4 == 0 else None
    site.apply().expect(0)
    assert len(site.calls("CreateVolume")) == len(site.ids()) == 20


def test_two_copies_at_their_busiest_stay_under_nomads_limit_of_connections(site):
    """Nomad takes 100 from one address. Once a burst is over, most of its connections close."""

    def sockets():
        every = psutil.Process().net_connections()
        return {each.laddr for each in every if each.raddr[1:] == (site.cluster.servers[0].http,)}

    earlier = sockets()  # as of a call that another test left hanging

    def connected():
        return len(sockets() - earlier)

    def block(nomad):
        # With retries, since a busy Nomad counts a connection for a while after it has closed.
        nomad.query("nodes", index=1 << 40, wait="500ms")

    with Nomad(site.env) as one, Nomad(site.env) as other, ThreadPoolExecutor(150) as threads:
        calls, counts = [threads.submit(block, each) for each in [one, other] * 75], []
        while wait(calls, timeout=0.05).not_done:
            counts.append(connected())
        assert [call.exception() for call in calls] == [None] * 150
        assert max(counts) < 100
        assert 0 < connected() <= 2 * MAX_IDLE_CONNECTIONS
    assert connected() == 0


def test_calls_to_plugins_leave_connections_for_reads_and_leases(site, monkeypatch):
    monkeypatch.setattr("volward.cluster.client.MAX_VOLUME_CALLS", 2)
    under_way, crowds = [], []

    def slow(call):
        under_way.append(call)
        time.sleep(0.2)
        crowds.append(len(under_way))
        under_way.pop()

    site.intercept("CreateVolume", slow)
    for number in range(6):
        site.csi(f"v{number}")
    site.apply().expect(0)
    assert max(crowds) <= 2


def test_a_command_leaves_no_connection_open(site, proxy):
    """Without help from the garbage collector, which comes when it likes."""
    for number in range(12):
        site.csi(f"v{number}")
    gc.disable()
    try:
        for command in ("apply", "diff", "audit"):
            site.run(command, site.folder)
            eventually(lambda: not proxy.connections, f"{command}'s connections to close", 10)
    finally:
        gc.enable()
    assert proxy.most_connections > 1
