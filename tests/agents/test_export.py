"""`export`: files that say what the cluster has, to volward and to the real CLI."""

import re

from support import generated
from support.files import READER, WRITER

ODD = ["db", "DB", "a b", "..x", "kafka[0]", 'q"\\', "é漢", "volward", "%2F?#", "x" * 200]


def exported(site):
    folder = site.folder.parent / "exported"
    return folder, site.run("export", folder, "--format=json", NOMAD_TOKEN=site.reader())


def test_exported_files_plan_to_no_change_and_the_cli_accepts_them(site, proxy):
    for number, volume_id in enumerate(ODD):
        site.csi(volume_id, f"{number}.hcl", name=site.name(number), capacity_min="1500MB")
    site.csi(
        "full",
        capability=(WRITER, READER),
        capacity_max="3GiB",
        parameters={"a.b/c": "x\ny", "t": "${pvc.name}"},
        secrets={"user": "hunter2"},
        mount_options={"fs_type": "xfs", "mount_flags": ["noatime"]},
        topology_request={"preferred": {"topology": {"segments": {"rack": "r1"}}}},
    )
    site.csi("share", plugin_id="shares", context={"share": "/a"})
    site.host(size="1GiB", constraint={"attribute": "${meta.rack}", "value": "r2"})
    node, path = site.cluster.node_id("n1"), str(site.cluster.root / "host-plugins")
    site.host("path", plugin_id=None, node_id=node, host_path=path, capacity="2GiB")
    site.apply().expect(0)
    site.lose_ledger()
    proxy.requests.clear()

    folder, result = exported(site)
    files = sorted(folder.glob("*/*"))
    assert sorted(result.expect(0).json["files"]) == list(map(str, files))
    assert (len(files), proxy.writes) == (len(ODD) + 4, [])
    assert site.run("validate", folder).out == f"{len(files)} valid volume files\n"
    for _ in ("as exported", "no longer paused"):
        plan = site.run("diff", folder, "--format=json").expect(0).json
        assert [each["action"] for each in plan["volumes"]] == ["none"] * len(files)
        for file in files:
            file.write_text(file.read_text().replace("paused = true", ""))

    before = {each["ID"]: site.volume(each["ID"]) for each in site.get("volumes", type="csi")}
    for file in files:
        sent = generated.sent_by_cli(file)
        assert sent["Namespace"] == site.ns
        if sent["ID"] not in ("", "%2F?#"):  # the CLI does not escape an ID in its URL
            site.cluster.cli("volume", "register", file)
    for volume_id, was in before.items():
        fields = "ExternalID", "Parameters", "Context", "RequestedCapabilities", "Capacity"
        assert [site.volume(volume_id)[each] for each in fields] == [was[each] for each in fields]


def test_csi_files_start_paused_so_that_no_update_erases_secrets(site, proxy):
    site.csi(capacity_min="1GiB", secrets={"user": "a"})
    site.apply().expect(0)
    site.lose_ledger()
    folder, _ = exported(site)
    (file,) = folder.glob("*/*")
    file.write_text(file.read_text().replace("1GiB", "2GiB"))
    assert site.run("apply", folder, "--format=json").expect(0).of("db") == ("expand", "paused")
    assert len(proxy.volume_writes) == 1


def test_nothing_is_overwritten_or_written_through_a_link(site, tmp_path):
    for volume_id in ("a", "b", "c"):
        site.csi(volume_id)
    site.apply().expect(0)
    (own := site.folder.parent / "exported" / site.ns).mkdir(parents=True)
    (own / "a.hcl").write_text("mine")
    (own / "b.hcl").symlink_to(tmp_path / "outside")
    result = exported(site)[1].expect(2).json
    assert (result["files"], len(result["problems"])) == ([str(own / "c.hcl")], 2)
    assert ((own / "a.hcl").read_text(), (tmp_path / "outside").exists()) == ("mine", False)


def test_export_takes_only_what_its_filters_name(site, tmp_path):
    for volume_id in ("db-a", "db-b", "web", "logs[0]"):
        site.csi(volume_id, file=f"{volume_id[-2:]}.hcl".replace("]", ""))
    site.apply().expect(0)

    def exported(*filters, code=0):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        site.run("export", folder, f"--namespace={site.ns}", *filters).expect(code)
        texts = "".join(each.read_text() for each in folder.rglob("*.hcl"))
        return sorted(re.findall(r'^id += "(.*)"', texts, re.M))

    assert exported() == ["db-a", "db-b", "logs[0]", "web"]
    assert exported("--id=db-*", "--id=logs", "--plugin=folders") == ["db-a", "db-b", "logs[0]"]
    assert exported("--id=logs[0]") == ["logs[0]"]
    assert exported("--id=web", "--plugin=another", code=2) == []


def test_with_the_hidden_values_supplied_the_files_need_no_edit(site, proxy):
    site.set_variable("storage/a", key="hunter2")
    secrets, flags = {"user": "${nomad:storage/a#key}"}, {"mount_flags": ["noatime"]}
    site.csi(capacity_min="1GiB", secrets=secrets, mount_options=flags)
    site.apply().expect(0)
    site.lose_ledger()
    disk, folder = site.disk(), site.folder.parent / "exported"
    supplied = f"--namespace={site.ns}", "--mode=create", f"--secret=user={secrets['user']}"
    lacking = site.run("export", folder.with_name("lacking"), *supplied).expect(0)
    assert "paused = true is in 1 file" in lacking.err

    assert site.run("export", folder, *supplied, "--mount-flag=noatime").expect(0).err == ""

    (file,) = folder.glob("*/*")
    assert site.run("validate", folder).out == "1 valid volume file\n"
    adopted = site.run("apply", folder, "--format=json").expect(0)
    assert (adopted.of("db"), adopted["db"]["mode"]) == (("none", "in_sync"), "create")
    assert (adopted["db"]["notes"], len(proxy.volume_writes)) == ([], 1)
    file.write_text(file.read_text().replace("1GiB", "2GiB"))
    assert site.run("apply", folder, "--format=json").expect(0).of("db") == ("expand", "done")
    assert dict(site.calls("ControllerExpandVolume")[-1].request.secrets) == {"user": "hunter2"}
    assert [each.id for each in site.disks()] == [disk.id]
