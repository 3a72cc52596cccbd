"""A repository as people keep them, applied by hand with the real CLI."""

import json
import re

from support.files import WRITER, hcl

CAPABILITY = hcl({"capability": WRITER})
NEIGHBOURS = {
    "db/job.nomad.hcl": """
        job "db" {
          type = "service"
          group "db" {
            volume "data" {
              type   = "csi"
              source = "db"
            }
          }
        }
    """,
    "web/web.nomad": 'job "web" {\n  group "web" {\n    volume "v" {\n      type = "host"\n',
    "acl/ops.hcl": 'namespace "default" { policy = "write" }\nplugin { policy = "read" }\n',
    "agents/client.hcl": 'client {\n  host_volume "a" { path = "/srv" }\n}\nplugin "docker" {}\n',
    "pack/variables.hcl": 'variable "plugin_id" {\n  type = string\n  default = "folders"\n}\n',
    "images/base.pkr.hcl": 'source "qemu" "base" {\n  disk = "${var.size}G"\n}\n',
    ".terraform.lock.hcl": 'provider "example" {\n  version = "1.0.0"\n}\n',
    "web/package.json": '{"name": "web", "type": "module"}',
    "web/cut-off.json": '{"name": [',
    "db/volume.hcl.tpl": 'type = "csi"\nid = "{{ id }}"\n',
    ".old/volume.hcl": 'type = "csi"\nid = ',
    "README.md": 'type = "csi"\n',
}
TEMPLATES = {
    "templates/sed.hcl": f'type = "csi"\nid = "VOLUME_NAME"\nplugin_id = "folders"\n{CAPABILITY}',
    "templates/size.volume": 'type = "csi"\nid = "a"\nplugin_id = "p"\ncapacity_min = "__SIZE__"\n',
    "templates/percent.hcl": f'type = "csi"\nid = "%VOLID%"\nplugin_id = "p"\n{CAPABILITY}',
    "templates/envsubst.nomad": f'type = "csi"\nid = "${{id}}"\nplugin_id = "p"\n{CAPABILITY}',
    "pack/volume.hcl": 'type = "csi"\nid = [[ .id | quote ]]\nplugin_id = "p"\n',
}


def by_hand(site):
    """Each file with the command that its owner runs on it."""

    def csi(volume_id, rest="", plugin="folders", name=None):
        head = {"type": "csi", "id": volume_id, "name": site.name(name or volume_id)}
        return hcl(head | {"plugin_id": plugin}) + CAPABILITY + rest

    def share(volume_id, rest=""):
        context = f'context {{\n  server = "nas"\n  share = "/{volume_id}"\n}}\n'
        return csi(volume_id, context + rest, "shares")

    def host(stem, rest=""):
        return f'type = "host"\nname = "{site.name(stem)}"\nplugin_id = "mkdir"\n{rest}'

    flags = 'mount_options {\n  fs_type = "ext4"\n  mount_flags = ["noatime", "pass=hunter2",]\n}\n'
    zone = 'topology_request { preferred { topology { segments { "a.example/zone" = "b" } } } }\n'
    as_json = {"type": "csi", "id": "json", "name": site.name("json"), "plugin_id": "folders"}
    yield from (
        ("create", file, text)
        for file, text in {
            "db/volume.hcl": csi("db", 'capacity_min = "1GiB"\ncapacity_max = "1Gib"\n' + flags),
            "db/logs.hcl": csi("db-logs", 'capacity_max = "2G" // no minimum\n'),
            "web/volume.hcl": csi("web", name="web uploads").replace("\n", "\r\n"),
            "web/cache.volume": csi("cache", 'capacity_min = "10mb"\nsecrets { key = "abc" }\n'),
            "queue.nomad": csi("queue", 'parameters = {\n  uid = 1000, tier = "a"\n}\n' + zone),
            "zero.hcl": csi("zero", 'capacity_min = "0GiB"\ncapacity_max = "0GiB"\n'),
            "nas/same.hcl": csi("same", 'external_id = "same"\n'),
            "nas/photos.hcl": csi("photos", 'capacity_min = "2 TB"\n', "nfs"),
            "disks.json": json.dumps(as_json | {"capability": [WRITER], "capacity_min": "500M"}),
            "hosts/any.hcl": host("any"),
            "hosts/typo.hcl": host("typo", 'node = "n2"\nparameters { mode = "0755" }\n'),
            "hosts/rack.volume": host(
                "rack", 'constraint { attribute = "${meta.rack}" value = "r2" }'
            ),
        }.items()
    )
    yield "register", "nas/music.volume", share("music", 'mount_options { fs_type = "nfs" }\n')
    for name in ("films", "books", "games"):
        yield "register", f"nas/{name}.hcl", share(name, 'external_id = "dummy"\n')
    yield "register", "nas/copy of films.hcl", share("films", 'external_id = "dummy"\n')


def test_the_first_plan_is_empty_apart_from_the_templates(site, proxy):
    site.env["NOMAD_NAMESPACE"] = site.ns
    for verb, file, text in by_hand(site):
        detach = ["-detach"] * file.startswith("hosts/")
        if site.cluster.has_host_volumes or not detach:
            path = site.write(file, text)
            site.cluster.cli("volume", verb, *detach, f"-namespace={site.ns}", path)
    for file, text in (NEIGHBOURS | TEMPLATES).items():
        site.write(file, text)
    site.await_hosts()
    calls = len(site.calls())

    first = site.diff().expect(2).json
    count = 16 if site.cluster.has_host_volumes else 13
    assert [each["state"] for each in first["volumes"]] == ["in_sync"] * count, first["problems"]
    told = {
        each["file"].removeprefix(f"{site.folder}/"): line[0]
        for each in first["problems"]
        if (line := re.search(r"volward \{ exclude .*\}", each["message"]))
    }
    faulty = {each["file"] for each in first["problems"] if each["severity"] == "error"}
    assert {str(site.folder / file) for file in told} == faulty
    assert told.keys() == TEMPLATES.keys()

    site.write("pack/volward.hcl", told["pack/volume.hcl"])
    site.write("volward.hcl", 'volward { exclude = ["templates"] }')
    site.diff().expect(0)
    site.apply("--prune").expect(0)
    assert (proxy.volume_writes, len(site.calls())) == ([], calls)
