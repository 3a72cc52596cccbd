"""Two ledgers on one cluster: neither reaches, nor advises erasing, the other's storage."""

import pytest

pytestmark = pytest.mark.usefixtures("files_at_rest")


@pytest.fixture
def other(site, new_site):
    """A second --name, with a namespace of its own."""
    return new_site(site.cluster)


def in_environment(site, name="staging"):
    site.write("volward.hcl", f'volward {{\n  environment "{name}" {{}}\n}}')
    site.env["VOLWARD_ENVIRONMENT"] = name


def test_an_environment_does_not_register_another_names_disk(site, other):
    other.csi()
    other.apply().expect(0)
    in_environment(site)
    site.csi(external_id=other.disk().id)
    blocked = site.apply().expect(3)["db"]
    assert (blocked["cause"], other.ns in blocked["reason"], site.ids()) == (
        "shared_disk",
        True,
        [],
    )


def test_nor_does_it_once_its_own_volume_is_edited_to_that_disk(site, other):
    other.csi()
    other.apply().expect(0)
    in_environment(site)
    own = site.cluster.plugins["folders"].add_disk(site.name("own"))
    site.csi(external_id=own.id)
    site.apply().expect(0)
    site.csi(external_id=other.disk().id)
    assert site.apply().expect(3)["db"]["cause"] == "shared_disk"
    assert site.disk() is own


def test_shares_with_one_dummy_external_id_are_told_apart_by_their_context(site, other):
    def share(of, path):
        of.csi(plugin_id="shares", external_id=site.ns, context={"server": "nas", "share": path})

    share(other, "/prod")
    other.apply().expect(0)
    in_environment(site)
    share(site, "/prod")
    site.apply().expect(3)
    share(site, "/staging")
    site.apply().expect(0)


def test_an_environment_does_not_register_a_folder_inside_another_names_volume(site, other):
    other.host(plugin_id="mkdir")
    other.apply().expect(0)
    (inner := other.host_folder() / "inner").mkdir()
    in_environment(site)
    site.host(plugin_id=None, node_id=other.hosts()[0]["NodeID"], host_path=str(inner))
    assert site.apply().expect(3)[site.name("data")]["cause"] == "shared_disk"


def retired_by(owner):
    """Gives the name and the node of a host volume that this site has retired."""
    owner.csi("kept")
    owner.host(plugin_id="mkdir", volward={"on_remove": "delete"})
    owner.apply().expect(0)
    node = owner.hosts()[0]["NodeID"]
    owner.remove("data")
    owner.apply("--prune").expect(0)
    return owner.name("data"), node


def test_a_name_that_another_ledger_has_retired_on_a_node_is_told_as_that(site, other):
    name, node = retired_by(other)
    site.host(plugin_id="mkdir", name=name, node_id=node)
    said = site.apply().expect(3).words(name)
    assert (f"--name {other.ns}" in said, "client's state" in said) == (True, False)
    site.host(plugin_id="mkdir", name=name)
    site.apply().expect(0)
    assert site.hosts()[0]["NodeID"] != node


def test_audit_never_advises_deleting_a_disk_whose_ledger_it_cannot_read(site, other):
    retired_by(other)
    site.csi()
    findings = site.run("audit", site.folder, "--format=json", NOMAD_TOKEN=other.reader()).json
    (found,) = [each for each in findings["findings"] if "volward-retired-" in each["subject"]]
    assert "delete" not in found["advice"].lower()
    assert "volward retired list" in found["advice"]


def test_the_name_of_a_disk_stays_taken_while_nomad_lacks_its_volume(site, other):
    other.csi()
    other.apply().expect(0)
    other.deregister()
    site.csi(name=other.name("db"))
    assert (site.apply().expect(3)["db"]["cause"], site.ids()) == ("name_taken", [])
