"""Finding the edits in git's history that gave a volume another disk."""

import pytest

from support.command import git
from support.files import csi_file
from support.model import spec
from support.repository import edit, with_a_history
from volward.manifest.loader import Loader
from volward.model.ledger import Ledger
from volward.model.live import ClusterState
from volward.model.spec import PerAlloc
from volward.plan import sets
from volward.plan.rules.disk_edits import gave_another_disk
from volward.reconcile.unrecorded_edits import UnrecordedEdits
from volward.source import folder

pytestmark = pytest.mark.usefixtures("files_at_rest")


@pytest.mark.parametrize(
    ("old", "new", "gave"),
    [
        (
            spec(capacity_min=1),
            spec(capacity_min=9, mount_flags=("ro",), secrets={"a": "b"}),
            False,
        ),
        (spec(), spec(settings={"recreate": "discard", "per_alloc": PerAlloc(2)}), False),
        (spec(parameters={"v": "1"}), spec(), False),
        (spec(parameters={"v": "1"}), spec(parameters={"v": "2"}), True),
        (
            spec(parameters={"v": "1"}),
            spec(settings={"ignore": ("parameters",)}, parameters={"v": "2"}),
            False,
        ),
        (spec(), spec(plugin_id="q"), True),
        (spec(), spec(disk_name="other"), True),
        (spec(fs_type="xfs"), spec(fs_type="ext4"), True),
        (spec(), spec(kind="host"), True),
        (spec(kind="host", node_id="a"), spec(kind="host", node_id="b"), True),
        (spec(), spec(settings={"restore_from": ("s",)}), True),
        (spec(settings={"discard_once": ("t",)}), spec(), True),
        (spec(settings={"clone_from": "a"}), spec(), True),
        (spec(capacity_min=9), spec(settings={"copy": "job"}, capacity_max=1), True),
        (spec("old"), spec("new", disk_name="old"), False),
        (spec("old"), spec("new"), True),
    ],
)
def test_which_edits_give_another_disk(old, new, gave):
    assert gave_another_disk(old, new, knows_first_name=False) == gave


# Finding the commit


def found_in(site, environment="", **how):
    tree = folder.read([str(site.folder)], **how)
    files = Loader("default", environment=environment).load(tree)
    assert not files.has_errors, files.problems
    expanded = sets.expand(files, ClusterState(), Ledger())
    reader = UnrecordedEdits("default", (), environment)
    edits = reader.read(tree, files, expanded, Ledger(), ClusterState()).edits
    return {key.id: commit.subject for key, commit in edits.items()}


@pytest.fixture
def repo(tmp_path):
    return with_a_history(tmp_path)


@pytest.mark.programs
class TestHistory:
    def test_creates_and_growths_are_no_such_edits(self, repo):
        edit(repo, "Grow", v="1", capacity_min="9GiB")
        assert found_in(repo.site) == {}

    def test_an_edit_that_was_reverted_counts(self, repo):
        edit(repo, "Edit", v="2")
        edit(repo, "Revert", v="1")
        edit(repo, "Grow", v="1", capacity_min="9GiB")
        assert found_in(repo.site) == {"db": "Revert"}

    def test_it_is_found_through_a_moved_file_and_two_renames(self, repo):
        edit(repo, "Edit", v="2", name="disk")
        for old, new in (("db", "a"), ("a", "b")):
            (repo.site.folder / f"{old}.hcl").unlink()
            edit(
                repo,
                "Rename",
                f"{new}.hcl",
                v="2",
                id=new,
                name="disk",
                volward={"renamed_from": old},
            )
        assert found_in(repo.site) == {"b": "Edit"}

    def test_it_is_found_on_a_branch_that_was_merged(self, repo):
        git(repo.work, "checkout", "-q", "-b", "side")
        edit(repo, "Edit", v="2")
        git(repo.work, "checkout", "-q", "main")
        edit(repo, "Other", "other.hcl", v="1", id="other", name="other")
        git(repo.work, "merge", "-q", "--no-edit", "side")
        assert found_in(repo.site) == {"db": "Edit"}

    @pytest.mark.parametrize(
        "later", [{"parameters": {"v": "2"}, "volward": {"ignore": "parameters"}}, {}]
    )
    def test_a_later_edit_does_not_hide_it(self, repo, later):
        edit(repo, "Edit", v="2")
        (repo.site.folder / "db.hcl").write_text(csi_file(**later))
        repo.commit("Later")
        assert found_in(repo.site) == {"db": "Edit"}

    @pytest.mark.parametrize("v", ["1", "2"])
    def test_it_is_found_through_two_moves_of_the_folder(self, repo, v):
        edit(repo, "Edit", v=v, capacity_min="2GiB")
        for name in ("storage", "disks"):
            git(repo.work, "mv", repo.site.folder.name, name)
            git(repo.work, "commit", "-qm", "Move")
            repo.site.folder = repo.work / name
        assert found_in(repo.site) == ({"db": "Edit"} if v == "2" else {})

    @pytest.mark.parametrize("v", ["1", "2"])
    def test_a_member_with_a_file_of_its_own_has_the_past_of_its_set(self, repo, v):
        for each in ("1", v):
            members = {"id": "s", "name": "s", "volward": {"per_alloc": {"count": 2}}}
            edit(repo, "Edit", "s.hcl", v=each, **members)
        edit(repo, "Own file", "s1.hcl", v=v, id="s[1]", name="s-1")
        assert set(found_in(repo.site)) == ({"s[0]", "s[1]"} if v == "2" else set())

    def test_a_copy_counts_unless_the_newest_commit_asks_for_it(self, repo):
        edit(repo, "Copy", "b.hcl", v="1", id="b", name="b", volward={"clone_from": "db"})
        assert found_in(repo.site) == {}
        edit(repo, "Grow", v="1", capacity_min="9GiB")
        assert found_in(repo.site) == {"b": "Copy"}

    def test_each_member_of_a_set_is_named(self, repo):
        edit(repo, "Edit", v="2", volward={"per_alloc": {"count": 2}})
        assert found_in(repo.site) == {"db[0]": "Edit", "db[1]": "Edit"}

    def test_an_edit_of_one_environment_counts_only_there(self, repo):
        for prefix in ("p-", "q-"):
            blocks = f'environment "prod" {{ name_prefix = "{prefix}" }}\nenvironment "dev" {{}}'
            (repo.site.folder / "volward.hcl").write_text(f"volward {{\n{blocks}\n}}")
            repo.commit(f"Prefix {prefix}")
        assert (found_in(repo.site, "prod"), found_in(repo.site, "dev")) == (
            {"db": "Prefix q-"},
            {},
        )

    def test_it_is_found_behind_a_link(self, repo):
        (shared := repo.work / "shared").mkdir()
        (repo.site.folder / "link").symlink_to("../shared")
        for v in "12":
            (shared / "x.hcl").write_text(csi_file(id="x", name="x", parameters={"v": v}))
            git(repo.work, "add", "shared")
            repo.commit(f"Version {v}")
        assert found_in(repo.site, follow_links=True) == {"x": "Version 2"}


# On real agents
