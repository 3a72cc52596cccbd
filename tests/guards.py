"""`make test-guards`: breaks each guard of data in a copy of the source, and expects a failure."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
# For each module: the text that makes the guard, what it becomes, and the tests that must notice.
GUARDS = {
    "apply.py": [
        ("if if_free:", "if False:", "faults: keeps_its_host_volume"),
        ("if not self.may_write():", "if False:", "faults: between_two_calls"),
        ("self._retired_and_alone(volume)\n", "pass\n", "faults: shared_after_the_plan"),
        ("or not _is_same(live, volume)", "", "faults: replaced_after_the_plan"),
        ("tidy(self.keyring.scrub(text, volume))", "tidy(text)", "secrets: canary"),
    ],
    "cluster/ledger.py": [
        ("items, before.cas)", "items)", "ledger: behind"),
        ("if self._path(0) not in self._listing:", "if False:", "claims: cannot_see_is_not"),
        ("if version != str(FORMAT):", "if False:", "ledger: damaged"),
    ],
    "cluster/observe.py": [
        ("volumes.read(self._nomad, self._kind, namespace, _NO_SUCH_ID)", "pass", "claims: never"),
    ],
    "cluster/usage.py": [
        ("Usage(blind=True)", "Usage()", "claims: cannot_see_jobs"),
        ("< STOPPING_FOR", "< 0", "claims: told_to_stop"),
        (" and not self.parent", " and True or self.parent", "claims: no_allocation"),
    ],
    "model/usage.py": [
        ("names.add(mount.label)", "pass", "claims: label"),
        ("if s.volume_id == volume.id", "if False", "claims: sticky"),
        ("if j.id not in running", "if False", "claims: no_allocation"),
        ("{mount.volume_for(allocation.index)}", "{mount.source}", "claims: per_alloc"),
    ],
    "plan/__init__.py": [
        ("(owner := world.owner(key))", "(owner := '')", "consent: another_names"),
        ("if spec.settings.paused else", "if False else", "planner: paused"),
        ("or pin.namespace == policy.namespace", "or True", "remove: default_namespace"),
    ],
    "plan/case.py": [
        (' and self.settings.recreate != "never"', "", "consent: never"),
        ("self.key[:3], disk, asked, ", "", "recreate: pasted"),
        ("self.entry.restores if self.entry else 0", "0", "second_thoughts: token"),
        ("if not self.world.distrust(self.spec):", "if True:", "second_thoughts: cannot_give"),
    ],
    "plan/consent.py": [
        ("if found.too_large:", "if False:", "consent: reverting"),
        ("if found.discarded:", "if False:", "consent: revert_after"),
        ("if fields.unedited(", "if False and fields.unedited(", "consent: no_edit"),
        ("elif case.world.stale_checkout:", "elif False:", "remove: stale_checkout"),
        ("(others := sharers(case, have))", "(others := '')", "consent: shared"),
        ('== "discard"', '!= "never"', "planner: edit"),
    ],
    "plan/csi_absent.py": [
        ("if holders := world", "if holders := [] and world", "create: one_name"),
        ("if entry and entry.disk:", "if False:", "restore: own_disk"),
    ],
    "plan/guards.py": [
        ("if count <= limit:", "if True:", "planner: removal"),
        ("if len(same) > 1 else", "if False else", "create: one_name"),
        ("ahead = failed or busy or due[0]", "ahead = member", "sets: member_by_member"),
    ],
    "plan/host_absent.py": [
        ("if node and node.ready:", "if node:", "planner: edit"),
    ],
    "plan/recreate.py": [
        ("if claims := case", "if claims := [] and case", "planner: edit"),
        ("clone=not discard", "clone=False", "recreate: by_default"),
        ("if refused := swap", "if refused := None and swap", "recreate: refused_create"),
    ],
    "plan/removal.py": [
        ("world.policy.prune and ", "", "planner: removal"),
        (" and not desired.has_errors", "", "planner: removal"),
        (" and not _is_unread(world, entry)", "", "remove: excluded"),
        ("if world.other_source:", "if False:", "remove: another_source"),
        ("if world.stale_checkout:", "if False:", "remove: stale_checkout"),
        ("(heir := world.heir(entry))", "(heir := None)", "second_thoughts: reverted_rename"),
        ("if not world.desired.specs:", "if False:", "planner: removal"),
        ("and entry.path in world.desired.paths", "and False", "remove: something_else"),
        ('entry.on_remove == "retain" or ', "", "planner: removal"),
        ('if entry.mode == "create" else', "if True else", "remove: registered"),
        ("if claims := case", "if claims := [] and case", "planner: removal"),
    ],
    "plan/retired.py": [
        ("world.now >= retirement.expires and ", "", "recreate: within_its_grace"),
        ("if have.storage != entry.disk.storage:", "if False:", "consent: purge"),
    ],
    "plan/sizes.py": [
        ("raised = max(least, floor), ", "raised = least, ", "host: lower_minimum"),
    ],
    "plan/swap.py": [
        ("if intent.retired_id and not aside:", "if False:", "faults: taken_away_by_hand"),
        ("if created and ours and known:", "if False:", "recreate: answers_with"),
        ("if is_aside or not intent.retired_id:", "if True:", "recreate: by_default"),
    ],
    "plan/world.py": [
        ("in self.desired.uncommitted", "in ()", "second_thoughts: not_committed"),
    ],
}


def is_caught(module, guard, broken, tests):
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(ROOT / "operator" / "volward", Path(folder, "volward")) / module
        source = path.read_text()
        assert source.count(guard) == 1, f"{module} no longer has one {guard!r}"
        path.write_text(source.replace(guard, broken))
        compile(path.read_text(), path, "exec")
        file, keyword = tests.split(": ")
        command = [sys.executable, "-m", "pytest", "-xq", f"tests/test_{file}.py", "-k", keyword]
        env = os.environ | {"PYTHONPATH": folder}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    caught = "1 failed" in done.stdout
    print(f"{'caught' if caught else 'MISSED'}  {module}: {guard.strip()}", flush=True)
    return caught


def main(modules):
    trials = [(module, *each) for module in modules or GUARDS for each in GUARDS[module]]
    with ThreadPoolExecutor(4) as pool:
        caught = sum(pool.map(lambda trial: is_caught(*trial), trials))
    print(f"{caught} of {len(trials)} broken guards made a test fail")
    sys.exit(caught < len(trials))


main(sys.argv[1:])
