"""Only Nomad's own answer is evidence: a proxy's page proves no absence and no refusal."""

from itertools import count
from types import SimpleNamespace

import pytest

from sandbox.cluster import eventually
from support import stories
from support.command import finish
from volward.cluster import volumes
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.cluster.observe import Observer
from volward.cluster.plugins import read_plugin
from volward.cluster.usage import UsageReader
from volward.cluster.variables import Variables
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.volume import Key, Volume
from volward.state.locks import Lease

GO_404 = (404, b"404 page not found\n")
APACHE_502 = (
    502,
    b'<!DOCTYPE HTML PUBLIC "-//IETF//DTD HTML 2.0//EN">\n<html><head>\n'
    b"<title>502 Proxy Error</title>\n</head><body>\n<h1>Proxy Error</h1>\n"
    b"<p>The proxy server received an invalid response from an upstream server.</p></body></html>",
)
PAGES = [
    GO_404,
    APACHE_502,
    (404, b""),
    (404, b"<h1>volume not found</h1>", ("X-Nomad-Index", 7)),
    (404, b'{"message":"no Route matched with those values"}'),
    (400, b"<h1>400 Bad Request</h1> Items"),
    (401, b"Unauthorized"),
    (403, b"Forbidden"),
    (409, b"Conflict"),
    (413, b"request entity too large"),
    (500, b"invalid response from upstream"),
    (500, b"rpc error: code = NotFound desc = no such route"),
    (500, b"<p>volume not found</p>"),
    (503, b"upstream does not exist"),
    (504, b"volume in use: db"),
    (302, b""),
    (200, b""),
    (200, b"<html>Please sign in</html>"),
    (200, b'{"status":"maintenance"}'),
    (204, b""),
]


@pytest.fixture
def no_pauses(monkeypatch):
    """Between the attempts at one request."""
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda seconds: None))


def answer(proxy, page, when, times=10**6):
    """Gives the requests that were answered with the page."""
    struck = []

    def before(request):
        if when(request) and len(struck) < times:
            struck.append(request)
            return page
        return None

    proxy.before = before
    return struck


def at(path):
    return lambda request: request.path.startswith(path)


def named_by_jobs_and_removed(site, *jobs):
    """One host volume for each. With no allocation, only a job's own text says what it needs."""
    site.csi("kept")
    stems = [f"data{number}" for number in range(len(jobs))]
    for stem in stems:
        site.host(stem, volward=stories.DELETE)
    site.apply().expect(0)
    for stem, job in zip(stems, jobs, strict=True):
        site.submit(stem, "host", job, count=0)
        site.remove(stem)
    return {site.name(stem): site.host_folder(stem) for stem in stems}


def test_a_host_volume_is_kept_while_a_page_hides_who_needs_it(site, proxy, no_pauses):
    ((name, folder),) = named_by_jobs_and_removed(site, "app").items()
    for page, times, reason in (
        (GO_404, 1, "job app (not stopped)"),
        (GO_404, 10**6, "could not be read"),
        ((404, b"job not found"), 10**6, "could not be read"),
    ):
        struck = answer(proxy, page, at("job/app"), times)
        result = site.apply("--prune")
        assert folder.exists()
        assert struck
        assert reason in result.expect(1).words(name)

    site.release()
    answer(proxy, (404, b""), at("volumes/claims"))  # as from a Nomad with no sticky claims
    result = site.apply("--prune")
    assert folder.exists()
    assert "HTTP 404" in result.expect(2).err

    proxy.before = lambda request: None
    site.apply("--prune").expect(0)
    assert not folder.exists()


def test_a_job_whose_name_a_path_would_alter_keeps_its_host_volume(site):
    jobs = ("app/summary", "a//b", "..")
    folders = named_by_jobs_and_removed(site, *jobs)
    site.csi("new")
    result = site.apply("--prune")
    for job, (name, folder) in zip(jobs, folders.items(), strict=True):
        assert folder.exists()
        assert f"job {job} (not stopped)" in result.words(name)
    assert (result.code, bool(site.volume("new"))) == (1, True)


@pytest.mark.parametrize("page", [APACHE_502, (400, b"bad request")], ids=["502", "400"])
def test_a_recreate_heals_after_a_page(site, proxy, page):
    stories.begin(site)
    stories.clone(site)
    answer(proxy, page, lambda request: request.path.endswith("/create"))
    disturbed = site.apply().expect(2)
    proxy.before = lambda request: None
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == ({"v": "2"}, True)
    assert f"HTTP {page[0]}" in disturbed.words("db")


def test_a_delete_that_only_a_proxy_accepts_leaves_no_stray(site, proxy):
    stories.begin(site)
    stories.remove(site)
    struck = answer(proxy, (200, b""), lambda request: request.deletes_csi_disk, 1)
    site.apply("--prune").expect(0)
    assert struck
    assert [disk.name for disk in site.disks()] == [site.name("kept")]


def test_a_page_for_one_volume_plugin_or_secret_troubles_no_other(site, proxy, no_pauses):
    site.csi("unread")
    site.apply().expect(0)
    site.lose_ledger()
    site.set_variable("storage/a", key="hunter2")
    site.csi("secret", secrets=stories.SECRET)
    site.csi("other-plugin", plugin_id="nfs")
    site.csi("fine")
    paths = ("volume/csi/unread", "var/storage/a", "plugin/csi/nfs")
    answer(proxy, GO_404, at(paths))
    result = site.apply().expect(2)
    for each in ("unread", "secret", "other-plugin"):
        assert "HTTP 404" in result.words(each)
    assert [each.path for each in proxy.volume_writes[1:]] == ["volume/csi/fine/create"]


def test_the_loop_sees_changes_through_a_proxy_that_drops_the_index(site, proxy):
    proxy.passes_index = False
    site.set_variable("storage/a", key="first")
    site.csi(secrets=stories.SECRET)
    site.loop("--interval=100ms").until("db", "in_sync")
    site.deregister()
    eventually(site.volume, "the repair", 30)
    site.set_variable("storage/a", key="second")
    eventually(lambda: b"second" in proxy.volume_writes[-1].body, "the rotation", 30)


def test_no_request_takes_any_page_for_an_answer(site, proxy, no_pauses):
    site.csi()
    site.apply().expect(0)
    site.claim()
    node = site.running()[0]["NodeID"]
    disk = Volume(type="csi", id="db", namespace=site.ns)
    new, key = Volume(type="csi", id="new", namespace=site.ns), Key("csi", site.ns, "db")

    def survey():
        observer = Observer(nomad)
        scopes = [("csi", site.ns), *[("host", site.ns)] * site.cluster.has_host_volumes]
        return observer.complete(observer.survey(scopes, []), [key], {}).observed(key)

    with Nomad(site.env) as nomad:
        variables = Variables(nomad, "default", site.ns)
        requests = [
            ("var/", lambda: variables.read("a")),
            ("var/", lambda: variables.write("a", {"a": "b"}, 0)),
            ("vars", variables.listing),
            ("var/", Lease(variables, "write").acquire),
            ("plugin/", lambda: read_plugin(nomad, "folders")),
            ("namespaces", Observer(nomad).namespaces),
            ("volumes", lambda: volumes.listed(nomad, "csi")),
            ("volumes/external", lambda: volumes.backing(nomad, "folders", site.ns)),
            ("volume/csi/new/", lambda: volumes.write(nomad, "create", new)),
            ("volume/csi/new", lambda: volumes.write(nomad, "register", new)),
            ("volume/csi/db/delete", lambda: volumes.delete(nomad, disk)),
            ("volume/csi/db", lambda: volumes.deregister(nomad, disk)),
            ("job/", lambda: volumes.evaluate(nomad, site.ns, "app")),
            ("node/", lambda: UsageReader(nomad).read_claims(site.ns, node)),
            ("evaluations", lambda: UsageReader(nomad).read_claims(site.ns, node)),
            *((path, survey) for path in ("volume/csi/db", "volumes", "namespace/")),
            *((path, survey) for path in ("jobs", "allocations", "allocation/")),
        ]
        if site.cluster.has_host_volumes:
            requests += [(path, survey) for path in ("volumes/claims", "nodes", "node/")]
        for path, request in requests:
            for page in PAGES:
                struck = answer(proxy, page, at(path))
                try:
                    outcome = request()
                except NomadError as error:
                    outcome = error.fault, error.status
                assert struck, (path, page)
                assert isinstance(outcome, Unknown) or outcome == (Fault.UNCLEAR, 0), (path, page)
    assert site.ids() == ["db"]


def test_a_page_ends_no_lease(site, proxy):
    with Nomad(site.env) as nomad:
        lease, turns = Lease(Variables(nomad, "default", site.ns), "write"), count()
        assert lease.acquire()
        proxy.before = lambda request: GO_404 if request.lock and not next(turns) else None
        eventually(lambda: sum(each.lock == "renew" for each in proxy.requests) > 1, "a renewal", 9)
        assert lease.held
        lease.release()


def test_nomads_own_refusals_are_known_as_such(site):
    """On the agent's version, whichever that is."""
    site.set_variable("taken", a="b")
    volume = {"ID": "db", "Name": "db", "PluginID": "folders", "Namespace": site.ns}
    capability = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
    whole = volume | {"RequestedCapabilities": [capability]}
    nonsense = whole | {"RequestedCapabilities": [capability | {"AccessMode": "any"}]}
    create = "volume/csi/db/create"
    cases = [
        (Fault.STALE, "put", "var/taken", {"Items": {"a": "c"}}, {"cas": 0}),
        (Fault.REFUSED, "put", "var/a.b", {"Items": {"a": "c"}}, {}),
        (Fault.REFUSED, "get", "jobs", None, {"filter": "a b"}),
        (Fault.STALE, "delete", "volume/csi/db", None, {}),
        (Fault.REFUSED, "put", create, {"Volumes": [volume]}, {}),
        (Fault.REFUSED, "put", create, {"Volumes": [{"ID": 1}]}, {}),
        (Fault.WAITING, "put", create, {"Volumes": [whole | {"PluginID": "none"}]}, {}),
        (Fault.GONE, "put", "volume/csi/db", {"Volumes": [whole | {"ExternalID": "none"}]}, {}),
        (Fault.REFUSED, "put", "volume/csi/db", {"Volumes": [nonsense | {"ExternalID": "a"}]}, {}),
    ]
    site.csi("held")
    site.apply().expect(0)
    site.claim("held")
    held = whole | {"ID": "held", "Name": site.name("held"), "MountOptions": {}}
    for fault, edit in (
        (Fault.IN_USE, {"MountOptions": {"FSType": "xfs"}}),
        (Fault.REFUSED, {"Name": "other"}),
        (Fault.REFUSED, {"RequestedCapacityMin": 9 << 30, "RequestedCapacityMax": 8 << 30}),
    ):
        for path in ("volume/csi/held", "volume/csi/held/create"):
            cases.append((fault, "put", path, {"Volumes": [held | edit]}, {}))
    cases.append((Fault.IN_USE, "delete", "volume/csi/held", None, {}))
    with Nomad(site.env) as nomad:
        for fault, method, path, body, params in cases:
            with pytest.raises(NomadError) as raised:
                nomad.send(method, path, body, namespace=site.ns, **params)
            assert raised.value.fault is fault, raised.value


def test_a_name_that_a_path_would_alter_troubles_only_its_own_volume(site):
    site.set_variable("storage/a", key="hunter2")
    cases = {
        "dots": {"plugin_id": ".."},
        "slash": {"plugin_id": "folders/x"},
        "renamed": {"volward": {"renamed_from": "fine/delete"}},
        "secret": {"secrets": {"key": "${nomad:storage//a#key}"}},
        "default": {"namespace": None},
    }
    for name, fields in cases.items():
        site.csi(name, **fields)
    site.csi("fine")
    result = site.apply(NOMAD_NAMESPACE="..").expect(2)
    assert site.ids() == ["fine"]
    problems = {
        each["file"].rpartition("/")[2]: each["message"] for each in result.json["problems"]
    }
    assert "cannot address" in problems["dots.hcl"]
    assert "cannot address" in problems["renamed.hcl"]
    assert "no //" in problems["secret.hcl"]
    assert 'cannot address "folders/x"' in result.words("slash")
    assert "namespace" in result.words("default")


@pytest.mark.parametrize("variable", ["NOMAD_NAMESPACE", "VOLWARD_STATE_NAMESPACE"])
def test_a_namespace_that_is_not_utf8_is_a_clear_error(site, variable):
    site.csi(namespace=None)
    assert (
        "not UTF-8" in finish(site.spawn("diff", site.folder, **{variable: "\udcff"})).expect(2).err
    )
