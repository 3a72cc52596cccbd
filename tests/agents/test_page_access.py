"""With ACLs on, the page and the API need a token that could run `volward status`."""

from uuid import uuid4

import pytest
import requests

from sandbox.agent import Agent
from sandbox.cluster import Cluster, eventually
from support.proxy import DROP
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.cluster.viewers import ANONYMOUS, could_run_status

GUARDED = "/", "/volume?id=db", "/api/status", "/api/volume?id=db"
OPEN = "/healthz", "/readyz", "/metrics"


def codes(loop, token):
    return {loop.get(path, token).status_code for path in GUARDED}


def variable_rules(*paths, namespace="default"):
    lines = (f'path "{path}" {{ capabilities = ["{right}"] }}' for path, right in paths)
    return f'namespace "{namespace}" {{\nvariables {{\n' + "\n".join(lines) + "\n}\n}\n"


def new_token(site, **fields):
    asked = {"Type": "client", "Policies": [site.policy("diff")]}
    return site.cluster.api("PUT", "acl/token", asked | fields)


@pytest.fixture
def browser():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.mark.parametrize("by_socket", [False, True], ids=["tcp", "task-socket"])
def test_each_kind_of_copy_admits_the_tokens_that_can_run_status(site, by_socket):
    site.csi(parameters={"pool": "canary"})
    env = site.privileged_task_env() if by_socket else {}
    leader = site.loop(**env)
    leader.until("db", "in_sync")
    copies = leader, site.loop(**env), site.loop("--dry-run", **env)
    good = site.token("diff"), site.token(variable_rules((f"volward/{site.ns}/*", "read")))
    bad = (
        site.reader(),
        site.token(variable_rules((f"volward/{site.ns}/status", "read"))),
        site.token(variable_rules(("volward/other/*", "read"))),
        str(uuid4()),
        "not-a-uuid",
        "a.b.c",
    )
    for token in good + bad:
        assert site.run("status", NOMAD_TOKEN=token).code == (0 if token in good else 2)
    for loop in copies:
        loop.until("db", "in_sync")
        assert codes(loop, "") == {401}
        assert [codes(loop, token) for token in good] == [{200}] * len(good)
        assert [codes(loop, token) for token in bad] == [{403}] * len(bad)
        refusals = "".join(loop.get(path, t).text for path in GUARDED for t in ("", bad[0]))
        assert (site.ns in refusals, bad[0] in refusals) == (False, False)
        assert not any(token in loop.log.read_text() for token in good + bad)


def test_the_open_routes_need_no_token_and_tell_no_parameter_reason_or_author(site):
    site.csi(parameters={"pool": "canary-pool"})
    site.run("freeze", "--reason=canary-reason", "--by=canary-author").expect(0)
    loop = site.loop()
    assert "canary-reason" in loop.until("db", "waiting")["reason"]
    eventually(lambda: loop.get("/readyz").ok, "the first pass")
    answers = [loop.get(path, "") for path in OPEN]
    assert [(each.status_code, "canary" in each.text) for each in answers] == [(200, False)] * 3
    assert loop.metric("volward_freeze_until_timestamp_seconds") == float("inf")


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_the_session(site, browser):
    site.csi()
    loop, token = site.loop(), site.token("diff")
    loop.until("db", "in_sync")
    url = f"{loop.url}/volume?id=db"
    assert 'type="password"' in browser.get(url).text
    for wrong, code in ((site.reader(), 403), ("é\r\nX: y", 403), ("", 401)):
        assert (browser.post(url, {"token": wrong}).status_code, len(browser.cookies)) == (code, 0)
    assert browser.get(loop.url, params={"token": token}).status_code == 401

    page = browser.post(url, {"token": f" {token}\n"})
    cookie = page.history[0].headers["Set-Cookie"]
    assert (page.status_code, page.url, "Sign out" in page.text) == (200, url, True)
    assert cookie.split("; ")[2:] == ["HttpOnly", "SameSite=Lax"]
    assert token not in cookie + page.text + loop.log.read_text()
    assert browser.get(f"{loop.url}/api/status").ok

    assert (browser.post(f"{loop.url}/sign-out").status_code, len(browser.cookies)) == (401, 0)
    assert browser.get(url, headers={"Cookie": cookie.partition(";")[0]}).status_code == 401


def test_the_form_stays_on_its_site_and_its_cookie_is_secure_behind_tls(site, browser):
    loop = site.loop()

    def post(path, headers):
        form = {"token": loop.token}
        return browser.post(loop.url + path, form, headers=headers, allow_redirects=False)

    for told in ({"Origin": "https://volward.example"}, {"X-Forwarded-Proto": "https"}):
        assert post("/", told).headers["Set-Cookie"].endswith("; Secure")
    location = post("/?next=//other.example/%0d%0aX:y", {}).headers["Location"]
    assert location == "./?next=%2F%2Fother.example%2F%0D%0AX%3Ay"
    assert post("/", {"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_a_token_that_is_revoked_or_expires_stops_working_by_header_and_by_cookie(
    own_cluster, new_site, browser, monkeypatch
):
    short_lives = 'enabled = true  token_min_expiration_ttl = "1s"'
    configure_acls(monkeypatch, short_lives)
    site = new_site(own_cluster(clients=1, plugins=()))
    loop = site.loop("--dry-run", **site.privileged_task_env())
    revoked, expiring = new_token(site), new_token(site, ExpirationTTL="8s")["SecretID"]
    assert loop.get("/", expiring).ok
    assert browser.post(loop.url, {"token": revoked["SecretID"]}).ok
    site.cluster.api("DELETE", f"acl/token/{revoked['AccessorID']}")
    eventually(lambda: browser.get(loop.url).status_code == 403, "the session to end")
    assert codes(loop, revoked["SecretID"]) == {403}
    eventually(lambda: codes(loop, expiring) == {403}, "the token to expire")


@pytest.mark.parametrize("answer", ["drop", "empty", "not found", "echo"])
def test_while_nomad_cannot_be_asked_no_new_viewer_gets_in(site, proxy, answer):
    loop, newcomer = site.loop("--dry-run"), site.token("diff")
    assert loop.get("/").ok
    answers = {"drop": DROP, "empty": (200, b""), "not found": (404, b"404 page not found")}
    proxy.before = lambda asked: answers.get(answer, (502, f"bad gateway: {newcomer}".encode()))
    assert codes(loop, newcomer) == codes(loop, "") == {503}
    assert loop.get("/").ok
    assert newcomer not in str(loop.events("page.token_not_checked")[0])
    proxy.before = lambda asked: None
    eventually(lambda: loop.get("/", newcomer).ok, "the newcomer")


def test_a_token_on_which_alone_nomad_fails_is_refused_and_is_no_outage(site, proxy):
    loop, odd = site.loop("--dry-run"), site.token("diff")
    proxy.before = lambda asked: (500, b"no") if odd in asked.headers.values() else None
    assert (loop.get("/", odd).status_code, loop.get("/").status_code) == (403, 200)


def configure_acls(monkeypatch, settings):
    configure = Agent.configure

    def with_settings(agent, text):
        configure(agent, text.replace("acl { enabled = true }", f"acl {{ {settings} }}"))

    monkeypatch.setattr(Agent, "configure", with_settings)


def test_with_acls_off_the_page_is_open(own_cluster, new_site, monkeypatch):
    configure_acls(monkeypatch, "enabled = false")
    api = Cluster.api
    monkeypatch.setattr(
        Cluster, "api", lambda *asked, **more: "acl/bootstrap" in asked or api(*asked, **more)
    )
    site = new_site(own_cluster(clients=1, plugins=()))
    site.csi()
    for env in ({"NOMAD_TOKEN": ""}, site.task_env()):
        loop = site.loop("--dry-run", **env)
        eventually(lambda loop=loop: loop.get("/readyz").ok, "the first pass")
        assert codes(loop, "") == codes(loop, "nonsense") == {200}
        assert "Sign out" not in loop.get("/", "").text


ANONYMOUS_POLICIES = [
    ('namespace "*" { policy = "read" }', None),
    ('namespace "*" { policy = "write" }', None),
    (variable_rules(("*", "list")), False),
    (variable_rules(("*", "write")), False),
    (variable_rules(("*", "read"), namespace="other"), False),
    (variable_rules(("volward/*/status", "read")), False),
    (variable_rules(("*", "read"), ("volward/*/ledger/*", "list")), False),
    (variable_rules(("*", "read"), namespace="*") + variable_rules(("volward/*", "deny")), False),
    (
        variable_rules(("*", "read"), namespace="*") + 'namespace "default" { policy = "deny" }',
        None,
    ),
    (variable_rules(("*", "read"), namespace="d*"), True),
    (variable_rules(("*", "deny"), ("volward/*", "read")), True),
    ("diff", True),
]


def test_the_anonymous_policy_counts_as_in_nomad_also_through_a_task_socket(own_cluster, new_site):
    site = new_site(own_cluster(clients=1, plugins=()))
    as_task = site.privileged_task_env()
    with Nomad(site.env) as by_tcp, Nomad(as_task) as by_socket:
        for rules, expected in ANONYMOUS_POLICIES:
            text = site.cluster.get(f"acl/policy/{site.policy(rules)}")["Rules"]
            site.cluster.api("PUT", "acl/policy/anonymous", {"Name": "anonymous", "Rules": text})
            nomads, own = (
                could_run_status(Variables(each, "default", site.ns), ANONYMOUS)
                for each in (by_tcp, by_socket)
            )
            assert (own, expected in (None, nomads)) == (nomads, True), rules
    assert site.loop(**as_task).get("/", "").ok
