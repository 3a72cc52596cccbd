"""One tree, applied as staging and as production."""

import pytest

from support.command import finish
from support.files import GIB, HOUR, hcl
from support.repository import Repository
from volward.cli.each import variables_for

PROD = "--environment=prod"
DELETE = {"on_remove": "delete", "grace": "1h"}
pytestmark = pytest.mark.usefixtures("files_at_rest")


def defaults(site, **environments):
    site.write("volward.hcl", hcl({"volward": {"environment": environments}}))


def db(site, prod, **settings):
    site.csi(capacity_min="1GiB", volward=settings | {"environment": {"prod": prod}})


def test_the_plan_points_at_the_line_whose_value_won(site):
    db(site, {"capacity_min": "2GiB"})
    site.apply(PROD).expect(0)
    assert site.disk().size == 2 * GIB
    db(site, {"capacity_min": "3GiB"})
    line = (site.folder / "db.hcl").read_text().splitlines().index('      capacity_min = "3GiB"')
    assert f"db.hcl:{line + 1}" in site.run("diff", site.folder, PROD).expect(1).out


@pytest.mark.parametrize("flags", [(), ("--environment=dev",), ("--environment=prd",)])
def test_forgetting_the_flag_or_giving_another_changes_nothing(site, flags):
    own = {"recreate": "discard", **DELETE}
    smaller = {"capacity_min": "1GiB", "parameters": {"pool": "ssd"}}
    site.csi(capacity_min="5GiB", volward=own | {"environment": {"prod": smaller}})
    site.csi("only", volward=own | {"skip": True, "environment": {"prod": {"skip": False}}})
    defaults(site, dev={"name_prefix": "dev-"})
    site.apply(PROD, "--prune").expect(0)
    before = len(site.calls()), site.ids()

    for command in (site.diff, site.apply):
        assert "environment" in command(*flags, "--prune").expect(2).err
    loop = site.loop(*flags, "--prune", "--interval=200ms")
    loop.until_error("environment")
    loop.stop()

    assert (len(site.calls()), site.ids(), site.disk().size) == (*before, GIB)
    site.diff(PROD, "--prune").expect(0)


def test_an_environment_that_no_file_knows_creates_nothing(site):
    db(site, {})
    assert "did you mean prod" in site.apply("--environment=prd").expect(2).err
    assert not site.disks()


@pytest.mark.parametrize("flags", [(), ("--environment=dev",)])
def test_a_first_apply_with_the_wrong_flag_changes_nothing_and_pins_nothing(site, flags):
    site.cluster.cli("volume", "create", site.csi(capacity_min="1GiB"))
    site.csi(capacity_min="5GiB", volward={"environment": {"prod": {"capacity_min": "1GiB"}}})
    site.csi("new")
    defaults(site, dev={})
    for _ in range(2):
        assert site.apply(*flags).expect(3)["new"]["cause"] == "untrusted_source"
    assert (site.ids(), site.disk().size) == (["db"], GIB)
    site.apply(PROD).expect(0)
    assert (site.ids(), site.disk().size) == (["db", "new"], GIB)


def test_new_source_moves_the_pin_to_another_environment(site):
    db(site, {"capacity_min": "2GiB"})
    site.apply().expect(0)
    assert "pinned to no environment" in site.apply(PROD).expect(2).err
    site.apply(PROD, "--new-source").expect(0)
    assert "Give --environment prod" in site.apply().expect(2).err
    assert site.disk().size == 2 * GIB


def test_a_ledger_that_has_lost_its_pin_does_not_guess_the_environment(site):
    site.csi(capacity_min="5GiB", volward={"environment": {"prod": {"capacity_min": "1GiB"}}})
    site.apply(PROD).expect(0)
    site.cluster.api("DELETE", f"var/volward/{site.ns}/source")
    assert "no record of its environment" in site.apply().expect(2).err
    assert site.disk().size == GIB


def test_a_volume_that_turns_skip_is_removed_with_all_the_guards_of_a_removal(site):
    site.csi("other")
    db(site, {}, **DELETE)
    site.apply(PROD).expect(0)
    disk = site.mark()
    site.claim()
    db(site, {"skip": True}, **DELETE)

    assert "pruning is off" in site.apply(PROD).expect(0).out
    assert site.apply(PROD, "--prune").expect(1)["db"]["cause"] == "in_use"
    site.release()
    assert site.apply(PROD, "--prune", "--max-destroy=0").expect(3)["db"]["cause"] == "max_destroy"
    assert "skip = true in " in site.apply(PROD, "--prune").expect(0).words("db")
    assert ("db" in site.ids(), disk in site.disks()) == (False, True)

    db(site, {}, **DELETE)
    site.apply(PROD, "--prune").expect(0)
    assert site.has_data()


def test_a_skip_that_also_takes_consent_back_keeps_the_disk(site):
    site.csi("other")
    db(site, {}, **DELETE)
    site.apply(PROD).expect(0)
    disk = site.mark()
    db(site, {"skip": True, "on_remove": "retain"}, **DELETE)
    site.apply(PROD, "--prune").expect(0)
    site.skip(2 * HOUR)
    site.apply(PROD, "--prune").expect(0)
    assert site.disk() is disk


def test_a_removed_files_last_version_is_read_in_its_environment(site):
    repo = Repository(site)
    site.csi("other", volward={"environment": {"prod": {}}})
    db(site, {}, **DELETE)
    repo.commit()
    site.apply(PROD).expect(0)
    db(site, {"on_remove": "retain"}, **DELETE)
    repo.commit()
    site.remove("db")
    repo.commit()
    assert site.apply(PROD, "--prune").expect(0).of("db") == ("retain", "done")


def test_two_environments_work_side_by_side_and_staging_starts_as_a_copy(site, new_site):
    other = new_site(site.cluster)
    staging = {"namespace": other.ns, "name_prefix": f"{other.ns}-"}
    defaults(site, prod={}, staging=staging)
    site.csi(volward={"environment": {"staging": {"clone_from": f"{site.ns}/db"}}})
    as_staging = "--environment=staging", f"--name={other.ns}", "--prune"
    site.apply(PROD, "--prune").expect(0)
    site.mark()

    site.apply(*as_staging).expect(0)

    assert (other.has_data(), other.disk() is site.disk()) == (True, False)
    assert other.disk().name.startswith(f"{other.ns}-{site.ns}-db")
    site.diff(PROD, "--prune").expect(0)
    site.diff(*as_staging).expect(0)


@pytest.mark.parametrize(
    ("rule", "code", "same_disk"),
    [({"recreate": "never"}, 3, True), ({"ignore": ["name"]}, 0, True), ({}, 0, False)],
)
def test_a_prefix_on_volumes_that_exist_follows_the_rules_of_a_recreate(
    site, rule, code, same_disk
):
    site.csi()
    defaults(site, prod={})
    site.apply(PROD).expect(0)
    disk = site.mark()
    defaults(site, prod={"name_prefix": f"{site.ns}-p-"} | rule)
    site.apply(PROD).expect(code)
    assert (site.disk() is disk, site.has_data(), disk in site.disks()) == (same_disk, True, True)


def test_each_plans_all_environments_and_applies_none_after_one_that_fails(site, new_site):
    other = new_site(site.cluster)
    defaults(site, prod={}, staging={"namespace": other.ns, "name_prefix": f"{other.ns}-"})
    names = {"VOLWARD_NAME_PROD": site.ns, "VOLWARD_NAME_STAGING": other.ns}

    def each(*command):
        return finish(site.spawn("each", "--environments=staging prod", *command, **names))

    site.csi(volward={"environment": {"staging": {"capacity_min": "lots"}}})
    comment = each("diff", site.folder, "--format=markdown").expect(2).out
    assert 0 <= comment.index("`staging`: ") < comment.index("`prod`: 1 to create")
    each("apply", site.folder).expect(2)
    assert "each sets --name" in each("apply", site.folder, "--name=one").expect(2).err
    assert not site.ids()
    site.csi()
    each("apply", site.folder).expect(0)
    assert site.ids() == other.ids() == ["db"]


def test_an_environment_that_cannot_be_planned_is_in_the_comment(site):
    db(site, {})
    told = site.diff("--environment=prd", "--format=markdown").expect(2).out
    assert ("`prd`: no plan" in told, "did you mean prod" in told) == (True, True)


def test_each_gives_an_environment_its_own_variables():
    given = {"NOMAD_ADDR": "a", "NOMAD_ADDR_EU_1": "b", "NOMAD_TOKEN": "t", "NOMAD_TOKEN_EU_1": ""}
    own = variables_for("eu-1", 2, given | {"HOME": "h", "HOME_EU_1": "other"})
    names = "NOMAD_ADDR", "NOMAD_TOKEN", "HOME", "VOLWARD_NAME", "VOLWARD_ENVIRONMENT"
    assert [own[name] for name in names] == ["b", "t", "h", "eu-1", "eu-1"]
