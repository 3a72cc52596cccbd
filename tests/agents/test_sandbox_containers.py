"""The sandbox's stand-in for Docker, as real Nomad drives it."""

from sandbox import jobs
from sandbox.cluster import eventually
from support.containers import first_line, has_ended


def submit(site, script, job="once", **mounts):
    site.cluster.submit(jobs.container(job, ["sh", "-c", script], mounts), site.ns)


def container_of(site, job="once"):
    def found():
        every = site.cluster.engine.containers
        return [each for each in every if (each.namespace, each.job) == (site.ns, job)]

    return eventually(found, f"the container of {job}")[0]


def outcome(site, job="once"):
    """The exit code, stdout and stderr, as Nomad reports them."""

    def ended():
        every = site.get(f"job/{job}/allocations")
        return [each for each in every if each["ClientStatus"] in ("complete", "failed")]

    (allocation,) = eventually(ended, f"the end of {job}")
    events = allocation["TaskStates"]["main"]["Events"]
    (code,) = (each["ExitCode"] for each in events if each["Type"] == "Terminated")
    logs = ("alloc", "logs", f"-namespace={site.ns}")
    streams = (site.cluster.cli(*logs, each, allocation["ID"]) for each in ("-stdout", "-stderr"))
    return code, *(each.stdout for each in streams)


def test_a_container_works_on_its_disk_and_nomad_has_its_output_and_code(site):
    site.csi()
    site.apply().expect(0)
    disk = site.mark()
    script = "cd /volward/db; cat marker; mv marker moved; echo oops >&2; exit 3"
    submit(site, script, db=jobs.mount("db"))
    assert outcome(site) == (3, "db", "oops\n")
    assert [each.name for each in disk.folder.iterdir()] == ["moved"]
    assert container_of(site).args == ["-c", script]


def test_a_host_volume_that_a_container_filled_can_be_deleted(site):
    site.host(plugin_id="mkdir")
    site.apply().expect(0)
    site.await_hosts()
    (volume,), folder = site.hosts(), site.host_folder()
    script = "mkdir -p /volward/data/a/b && touch /volward/data/a/b/c"
    submit(site, script, data=jobs.mount(site.name("data"), "host"))
    assert outcome(site) == (0, "", "")
    assert (folder / "a/b/c").exists()
    site.cluster.api("DELETE", f"volume/host/{volume['ID']}", namespace=site.ns)
    assert not folder.exists()


def test_stopping_the_job_signals_the_command_and_ends_its_children(site):
    submit(site, "trap 'exit 7' TERM; sleep 600 & echo $!; wait")
    child = first_line(container_of(site))
    site.running("once")
    site.cluster.api("DELETE", "job/once", namespace=site.ns)
    assert outcome(site) == (7, f"{child}\n", "")
    assert has_ended(int(child))
