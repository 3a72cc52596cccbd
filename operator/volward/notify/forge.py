"""The few calls that volward makes to the APIs of GitHub, GitLab and Gitea or Forgejo."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import urlencode

import requests

from volward.notify.forge_url import Kind
from volward.notify.outbox import UndeliveredError

CommitState = Literal["pending", "success", "failure"]
LONGEST_DESCRIPTION = 140  # GitHub's limit. The other forges take 255 or more
_TIMEOUT = 10
_PER_PAGE = 50  # the most that Gitea gives by default
_MOST_PAGES = 100
_GITEA_ACTIONS = -2  # the ID of the user that a workflow's token stands for
_GITLAB_RIGHTS = "the token needs the scope api, and a role that may merge into the commit's branch"


class RefusedError(UndeliveredError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message, retry_after=None)
        self.status = status


@dataclass(frozen=True)
class Forge:
    kind: Kind
    url: str  # the repository's URL in the API
    token: str = field(repr=False)
    ref: str = ""  # the ref that the loop follows; empty for the default branch

    def set_status(self, commit: str, context: str, state: CommitState, text: str) -> None:
        # GitHub refuses a character that takes four bytes.
        text = re.sub("[^\0-\uffff]", "?", text)
        if len(text) > LONGEST_DESCRIPTION:
            text = text[: LONGEST_DESCRIPTION - 1] + "…"
        if self.kind == "gitlab":
            self._set_in_pipelines(commit, context, state, text)
        else:
            status = {"state": state, "context": context, "description": text}
            self._call("POST", f"{self.url}/statuses/{commit}", status)

    def comment(self, number: int, marker: str, text: str) -> Literal["added", "edited"]:
        """Edit the token's own comment that starts with the marker, or else add a comment."""
        body = {"body": f"{marker}\n{text}"}
        on_gitlab = self.kind == "gitlab"
        thread = f"merge_requests/{number}/notes" if on_gitlab else f"issues/{number}/comments"
        marked = [each for each in self._pages(thread) if each["body"].startswith(marker)]
        user = self._own_user() if marked else None
        for each in reversed(marked):
            author = each.get("author") or each.get("user") or {}
            is_a_bot = author.get("type") == "Bot" or author.get("id") == _GITEA_ACTIONS
            if is_a_bot if user is None else author.get("id") == user:  # guard: own-comment
                method, place = ("PUT", thread) if on_gitlab else ("PATCH", "issues/comments")
                self._call(method, f"{self.url}/{place}/{int(each['id'])}", body)
                return "edited"
        self._call("POST", f"{self.url}/{thread}", body)
        return "added"

    def _set_in_pipelines(self, commit: str, name: str, state: CommitState, text: str) -> None:
        """Set a status in each GitLab pipeline that still has it pending or failed.

        On GitLab a status is a job in one pipeline, by default the commit's newest. A pipeline that
        began since the last status would get the new status, and leave the old one pending.
        """
        status, is_set = {"name": name, "description": text}, False
        for pipeline in self._pipelines_awaiting(commit, name):
            try:
                self._set_on_gitlab(commit, state, status | pipeline)
                is_set = True
            except RefusedError as error:
                if error.status != 404:  # the pipeline is archived or deleted
                    raise
        if not is_set:
            self._set_on_gitlab(commit, state, status | self._branch_with(commit))

    def _pipelines_awaiting(self, commit: str, name: str) -> list[dict[str, Any]]:
        """Return the `ref` and `pipeline_id` of each status of this name that is no success."""
        found: dict[int, str] = {}
        for each in self._pages(f"repository/commits/{commit}/statuses", name=name):
            if each["status"] == "success":
                continue
            if "pipeline_id" in each:
                found[each["pipeline_id"]] = each["ref"]
            else:  # an older GitLab tells only the ref
                pipelines = self._pages("pipelines", sha=commit, ref=each["ref"])
                found |= {pipeline["id"]: each["ref"] for pipeline in pipelines}
        return [{"ref": ref, "pipeline_id": number} for number, ref in found.items()]

    def _branch_with(self, commit: str) -> dict[str, str]:
        """Return the followed branch as `ref`, if it has the commit. GitLab would pick any."""
        followed = self.ref.removeprefix("refs/heads/")
        branch = followed or _json(self._call("GET", self.url), dict).get("default_branch", "")
        with_commit = self._pages(f"repository/commits/{commit}/refs", type="branch")
        return {"ref": branch} if any(each["name"] == branch for each in with_commit) else {}

    def _set_on_gitlab(self, commit: str, state: CommitState, status: dict[str, Any]) -> None:
        # GitLab takes no state twice in a row, so a pending status can be reworded only once.
        for word in {"pending": ("pending", "running"), "failure": ("failed",)}.get(state, [state]):
            try:
                self._call("POST", f"{self.url}/statuses/{commit}", status | {"state": word})
                return
            except RefusedError as error:
                if error.status == 403:
                    raise RefusedError(f"{error}; {_GITLAB_RIGHTS}", error.status) from None
                if "Cannot transition" not in str(error):
                    raise

    def _pages(self, path: str, **filters: str) -> Iterator[dict[str, Any]]:
        for page in range(1, _MOST_PAGES + 1):
            query = urlencode({**filters, "per_page": _PER_PAGE, "page": page})
            reply = self._call("GET", f"{self.url}/{path}?{query}")
            yield from _json(reply, list)
            if "next" not in reply.links:
                return

    def _own_user(self) -> object:
        """Return the ID of the token's user, or None for a workflow's token, which may not ask."""
        try:
            reply = self._call("GET", re.sub("/(repos/[^/]+|projects)/[^/]+$", "/user", self.url))
        except RefusedError:
            return None
        return _json(reply, dict).get("id")

    def _call(self, method: str, url: str, body: object = None) -> requests.Response:
        try:
            reply = requests.request(
                method, url, json=body, auth=self._sign, timeout=_TIMEOUT, allow_redirects=False
            )
        except requests.RequestException as error:
            raise UndeliveredError(f"cannot reach {self.kind} ({type(error).__name__})") from None
        if reply.ok and not reply.is_redirect:
            return reply
        words = " ".join(reply.text.replace(self.token, "[REDACTED]").split())[:200]
        message = f"{self.kind} answered {reply.status_code} to {method} {url}: {words}"
        if (wait := _retry_after(reply)) is not None:
            raise UndeliveredError(message, wait)
        raise RefusedError(message, reply.status_code)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.kind == "gitlab":
            request.headers["PRIVATE-TOKEN"] = self.token
        else:
            scheme = "Bearer" if self.kind == "github" else "token"
            request.headers["Authorization"] = f"{scheme} {self.token}"
        request.headers["User-Agent"] = "volward"
        return request


def _time_at_forge(reply: requests.Response) -> float:
    try:
        return parsedate_to_datetime(reply.headers.get("Date", "")).timestamp()
    except ValueError:
        return time.time()


def _retry_after(reply: requests.Response) -> float | None:
    """Return the seconds to wait before a retry, or None if a retry would get the same answer.

    GitHub also answers 403 at a rate limit.
    """
    headers, status = reply.headers, reply.status_code
    if (asked := headers.get("Retry-After", "")).isdecimal():
        return float(asked)
    reset = headers.get("X-RateLimit-Reset", "")
    if status in (403, 429) and headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(0.0, int(reset) - _time_at_forge(reply))
    if status == 403 and "rate limit" in reply.text:
        return 60.0
    return 0.0 if status in (408, 409, 429) or status >= 500 else None


def _json(reply: requests.Response, shape: type) -> Any:
    try:
        found = reply.json()
    except requests.JSONDecodeError:
        found = None
    if not isinstance(found, shape):
        raise RefusedError(f"{reply.url} is not the forge's API; check --forge-url")
    return found
