"""GitLab's statuses of one commit, as its source has them. It is an `answer` for a `Receiver`."""

from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

_NO_TRANSITION = {("pending", "pending"), ("running", "pending"), ("running", "running")}


@dataclass
class Pipeline:
    ref: str
    state: str = ""  # of volward's status in it
    is_archived: bool = False


class GitLab:
    def __init__(self, *, tells_pipelines=True):
        self.pipelines = []  # the oldest first; a pipeline's ID is its index
        self.branches = ["feature", "main"]  # that have the commit
        self.protected = set()  # against the token's role
        self._tells_pipelines = tells_pipelines

    def __call__(self, request):
        if request.method == "POST":
            return self._set(request.json)
        url = urlsplit(request.path)
        return 200, {}, self._read(url.path.rpartition("/")[2], dict(parse_qsl(url.query)))

    def _read(self, what, query):
        numbered = list(enumerate(self.pipelines))
        match what:
            case "statuses":
                return [self._status(number, each) for number, each in numbered if each.state]
            case "pipelines":
                return [{"id": number} for number, each in numbered if each.ref == query["ref"]]
            case "refs":
                return [{"type": "branch", "name": each} for each in self.branches]
        return {"default_branch": "main"}

    def _status(self, number, pipeline):
        status = {"status": pipeline.state, "ref": pipeline.ref}
        return status | {"pipeline_id": number} if self._tells_pipelines else status

    def _set(self, status):
        matching = [
            each
            for number, each in enumerate(self.pipelines)
            if (status.get("ref", each.ref), status.get("pipeline_id", number))
            == (each.ref, number)
            and not each.is_archived
        ]
        if not matching and "pipeline_id" in status:
            return 404, {}, {"message": "404 Pipeline for pipeline_id, sha and ref Not Found"}
        if not matching:
            self.pipelines.append(Pipeline(status.get("ref", self.branches[0])))
        pipeline = (matching or self.pipelines)[-1]
        if pipeline.ref in self.protected:
            return 403, {}, {"message": "403 Forbidden"}
        if (pipeline.state, status["state"]) in _NO_TRANSITION:
            return 400, {}, {"message": "Cannot transition status via :enqueue"}
        pipeline.state = status["state"]
        return None
