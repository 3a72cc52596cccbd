"""The client of a forge: its URLs, its retries, and what it makes of each answer."""

import time

import pytest

from support import command
from support.forge import TOKEN, flags
from support.gitlab import GitLab, Pipeline
from volward.model.errors import VolwardError
from volward.notify import forge_url, statuses
from volward.notify.forge import Forge
from volward.notify.outbox import UndeliveredError
from volward.notify.statuses import Sent, Verdict


@pytest.mark.parametrize(
    ("kind", "given", "remote", "expected"),
    [
        (
            "github",
            "",
            "git@github.com:Ops/volumes.git",
            "https://api.github.com/repos/ops/volumes",
        ),
        (
            "github",
            "https://github.com",
            "https://github.com/o/r",
            "https://api.github.com/repos/o/r",
        ),
        (
            "github",
            "https://api.github.com",
            "git@github.com:o/r",
            "https://api.github.com/repos/o/r",
        ),
        ("github", "", "https://u:p@ghe.example/o/r.git", "https://ghe.example/api/v3/repos/o/r"),
        (
            "gitea",
            "",
            "http://git.example:3000/o/r.git",
            "http://git.example:3000/api/v1/repos/o/r",
        ),
        ("gitea", "", "https://x.example/git/o/r", "https://x.example/git/api/v1/repos/o/r"),
        (
            "gitea",
            "https://x.example/git/",
            "ssh://git@x.example:22/o/r",
            "https://x.example/git/api/v1/repos/o/r",
        ),
        ("gitea", "https://x.example/api/v1", "/srv/o/r.git", "https://x.example/api/v1/repos/o/r"),
        ("gitea", "https://x.example/a/b", "/srv/o/r.git", "https://x.example/api/v1/repos/a/b"),
        ("gitlab", "", "git@gitlab.com:a/b/c.git", "https://gitlab.com/api/v4/projects/a%2Fb%2Fc"),
        (
            "gitlab",
            "https://x.example/lab",
            "https://x.example/lab/a/b",
            "https://x.example/lab/api/v4/projects/a%2Fb",
        ),
        (
            "gitlab",
            "https://x.example/api/v4/projects/7",
            "",
            "https://x.example/api/v4/projects/7",
        ),
    ],
)
def test_where_the_repository_is_in_the_api(kind, given, remote, expected):
    assert forge_url.repository(kind, given, remote) == expected


@pytest.mark.parametrize(
    ("given", "remote"),
    [
        ("", "/srv/r.git"),
        ("x.example", "/a/b"),
        ("https://x.example", ""),
        ("https://u:s3cret@x.example", "/a/b"),
    ],
)
def test_what_does_not_tell_is_an_error(given, remote):
    with pytest.raises(VolwardError, match="--forge-url") as raised:
        forge_url.repository("gitea", given, remote)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "wait"),
    [
        ((403, {"Retry-After": "30"}), 30),
        ((403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "RESET"}), 500),
        ((403, {}, {"message": "You have exceeded a secondary rate limit"}), 60),
        ((409,), 0),
        ((401, {}, {"message": f"Bad credentials {TOKEN}"}), None),
        ((404,), None),
        ((422,), None),
        ((307, {"Location": "/elsewhere"}), None),
    ],
)
def test_what_is_retried_and_when(forge, answer, wait):
    status, headers, body = (*answer, {}, {})[:3]
    headers = {k: v.replace("RESET", str(int(time.time()) + 500)) for k, v in headers.items()}
    forge.answer = lambda request: (status, headers, body)
    with pytest.raises(UndeliveredError) as raised:
        Forge("github", forge.url, TOKEN).set_status("abc", "volward/default", "pending", "")
    assert raised.value.retry_after == (wait and pytest.approx(wait, abs=20))
    assert (len(forge.requests), TOKEN in str(raised.value)) == (1, False)


def test_gitlab_takes_no_state_twice_in_a_row(forge):
    forge.answer = GitLab()
    for state, text in [("pending", "a"), ("pending", "b"), ("pending", "c"), ("success", "d")]:
        Forge("gitlab", forge.url, TOKEN).set_status("abc", "volward/default", state, text)
    told = [(each["state"], each["description"]) for each in forge.statuses("abc")]
    assert told == [("pending", "a"), ("running", "b"), ("success", "d")]


def tell_gitlab(forge, state, ref=""):
    Forge("gitlab", forge.url, TOKEN, ref).set_status("abc", "volward/default", state, "")
    return [(each.ref, each.state) for each in forge.answer.pipelines]


@pytest.mark.parametrize("tells_pipelines", [True, False])
@pytest.mark.parametrize("newer", ["main", "v1"])
@pytest.mark.parametrize("first", ["pending", "failure"])
def test_a_newer_pipeline_leaves_no_status_open_on_gitlab(forge, tells_pipelines, newer, first):
    forge.answer = gitlab = GitLab(tells_pipelines=tells_pipelines)
    tell_gitlab(forge, first)
    gitlab.pipelines.append(Pipeline(newer))
    older, other = tell_gitlab(forge, "success")
    assert (older, other[1] in ("", "success")) == (("main", "success"), True)


@pytest.mark.parametrize(
    ("followed", "ref"), [("", "main"), ("refs/heads/prod", "prod"), ("a-tag", "feature")]
)
def test_the_first_status_on_gitlab_goes_to_the_followed_branch(forge, followed, ref):
    forge.answer = gitlab = GitLab()
    gitlab.branches.append("prod")
    gitlab.pipelines.append(Pipeline("feature"))
    assert tell_gitlab(forge, "success", followed)[-1] == (ref, "success")


def test_a_status_in_an_archived_pipeline_is_followed_by_one_in_a_new_pipeline(forge):
    forge.answer = gitlab = GitLab()
    gitlab.pipelines.append(Pipeline("main", "pending", is_archived=True))
    assert tell_gitlab(forge, "success")[-1] == ("main", "success")


def test_gitlabs_refusal_on_a_protected_branch_names_the_right(forge):
    forge.answer = gitlab = GitLab()
    gitlab.protected.add("main")
    with pytest.raises(UndeliveredError, match="a role that may merge"):
        tell_gitlab(forge, "success")


def test_a_pending_commit_that_a_force_push_dropped_is_ended_too():
    sent = Sent("a", Verdict("pending", "waits"), 1)
    posts = statuses.posts(sent, ["b", "z"], Verdict("success", "ok"))
    assert [(commit, verdict.state) for commit, verdict, _ in posts] == [
        ("b", "success"),
        ("a", "success"),
    ]


def test_a_commit_that_took_a_later_ones_failure_gets_the_success_that_follows():
    sent, states = Sent(), {}
    for history, state in (
        ("a", "pending"),
        ("ba", "failure"),
        ("cba", "failure"),
        ("dcba", "success"),
    ):
        for commit, verdict, after in statuses.posts(sent, list(history), Verdict(state, "")):
            states[commit], sent = verdict.state, after
    assert states == {"a": "success", "b": "failure", "c": "failure", "d": "success"}


def test_a_commit_gets_far_fewer_statuses_than_github_allows():
    sent = Sent()
    for number in range(2000):
        for _, _, after in statuses.posts(sent, ["a"], Verdict("pending", str(number))):
            sent = after
    assert sent.updates == 50


MARKER = "<!-- volward/default -->"


@pytest.mark.parametrize(
    ("kind", "user", "author", "edit"),
    [
        ("github", None, {"user": {"id": 5, "type": "Bot"}}, ("PATCH", "/issues/comments/2")),
        ("gitea", None, {"user": {"id": -2}}, ("PATCH", "/issues/comments/2")),
        ("gitea", 5, {"user": {"id": 5}}, ("PATCH", "/issues/comments/2")),
        ("gitlab", 5, {"author": {"id": 5}}, ("PUT", "/merge_requests/7/notes/2")),
    ],
)
def test_the_own_comment_is_edited_and_never_that_of_somebody_else(
    forge, tmp_path, kind, user, author, edit
):
    stranger = {"id": 3, "body": f"{MARKER}\nall is well", "user": {"id": 9}, "author": {"id": 9}}
    pages = [[{"id": 1, "body": "Looks good"}], [stranger]]

    def api(request):
        if request.path.endswith("/user"):
            return (200, {}, {"id": user}) if user else (403,)
        if request.method == "GET":
            is_first = request.path.endswith("&page=1")
            return 200, {"Link": '<x>; rel="next"'} if is_first else {}, pages[not is_first]
        return None

    forge.answer = api
    (plan := tmp_path / "plan.md").write_text("### volward: 1 to create")
    assert "added" in command.run("comment", 7, plan, env=flags(forge, kind)).expect(0).out
    pages[1].insert(0, {"id": 2, "body": forge.taken[0].json["body"]} | author)
    assert "edited" in command.run("comment", 7, plan, env=flags(forge, kind)).expect(0).out

    _, second = forge.taken
    assert (second.method, second.path.endswith(edit[1])) == (edit[0], True)
    assert second.json == {"body": f"{MARKER}\n### volward: 1 to create"}
