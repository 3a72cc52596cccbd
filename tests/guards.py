"""`make test-guards`: breaks each guard of data in a copy of the source, and expects a failure.

A guard is a statement that ends in the comment `# guard: NAME`, so it can be renamed and moved.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "operator" / "volward"
ITS_ARGUMENT = "the call's first argument"
# For each guard: what its condition or value becomes, and the tests that must notice.
GUARDS = {
    # The executor
    "still-free": ("False", "crash_faults: keeps_its_host_volume"),
    "still-the-same-disk": ("True", "crash_faults: replaced_after_the_plan"),
    "delete-only-what-is-alone": ("False", "gate: after_the_plan"),
    "no-write-without-the-lease": ("True", "crash_faults: between_two_calls"),
    "errors-are-scrubbed": (ITS_ARGUMENT, "secrets: canary"),
    "warnings-are-scrubbed": (ITS_ARGUMENT, "nomad_replies: warning"),
    "newest-plan-rules": ("False", "slow_calls: no_longer_wants"),
    "one-task-for-a-volume": ("()", "slow_calls: ctrl_c or answers_nothing"),
    "calls-are-handed-over": ("False", "slow_calls: ctrl_c"),
    "no-second-send": ("True", "slow_calls: ctrl_c"),
    # Inside a copy job
    "dropped-attribute-blocks": ("False", "copier_trial: rsync_would_drop"),
    "sparse-files-are-verified": ("False", "copier_sparse: spoilt"),
    "no-write-through-a-link": ("False", "copier_sparse: in_the_way"),
    "loss-in-the-target-blocks": ("False", "copier_trial: target_lacks"),
    "flush-before-stamps": ("True", "copier_passes: through_mmap"),
    "only-known-times-prove": ("False", "copier_passes: through_mmap"),
    "recent-stamp-is-no-proof": ("False", "copier_passes: clock_tick"),
    "seed-is-no-proof": ("False", "copier_passes: reads_only"),
    "skip-only-on-proof": ("note", "copier_passes: between_the_passes"),
    "stamped-file-is-read": ("False", "copier_passes: swapped"),
    "notes-match-the-target": ("False", "copier_passes: behind_the_notes"),
    "only-sealed-notes-count": ("is_file", "copier_passes: damaged or kill"),
    "seal-is-broken-first": ("os.link(sealed, path)", "copier_passes: kill"),
    "emptied-windows-are-forgotten": ("None", "copier_passes: comes_back"),
    "parted-names-are-parted": ("False", "copier_passes: between_the_passes"),
    "blocks-are-read-back": ("False", "copier_passes: does_not_keep"),
    "missed-file-is-not-noted": ("False", "copier_passes: swapped"),
    # What counts as evidence
    "only-nomads-answer": ("True", "proxy_pages: any_page"),
    "addressable": ("False", "proxy_pages: address_another"),
    "delete-is-read-back": ("False", "proxy_pages: only_a_proxy_accepts"),
    "unread-job": ("[]", "proxy_pages: hides_who_needs_it"),
    "git-only-on-the-cache": ("{}", "git_cache: around_it"),
    "git-at-work": ("False", "delete_preconditions: git_is_at_work"),
    "two-reads": ("True", "delete_preconditions: file_that_is_back"),
    "settled-is-read-again": ("False", "delete_preconditions: before_the_next_poll"),
    "uncommitted-removal": ("False", "delete_preconditions: half_way"),
    "newer-defaults": ("{}", "delete_preconditions: alone_does_not_say"),
    "longer-grace": ("False", "delete_preconditions: being_retried"),
    "cut-off-call-may-land": ("False", "slow_calls: gateway"),
    # Host volumes that change their names
    "removed-host-is-retired": ("False", "host_retired: its_settings"),
    "job-gets-its-host-volume-back": ("False", "host_retired: any_two_steps"),
    "served-volume-stays": ("None", "host_move: cut_off"),
    "rename-keeps-the-path": ("False", "host_retired: another_folder"),
    "purge-only-what-was-set-aside": ("False", "host_retired: not_purged"),
    "members-stay": ("False", "host_move: written_out"),
    "companions-stay-together": ("False", "host_move: one_allocation"),
    "claimed-host-is-not-moved": ("None", "host_move: while_it_waits"),
    "job-comes-before-a-move": ("False", "host_retired: between_any_two"),
    "new-folder-is-new": ("False", "host_move: folder_of_another"),
    "folder-outlasts-a-rename": ("False", "host_move: follows_the_name"),
    "last-look-after-retiring": ("False", "host_move: at_any_step"),
    "last-copy-is-kept": ("False", "host_move: last_copy"),
    "discarded-host-is-retired": ("False", "host_replace: retired_for_one"),
    "one-source-to-clone": ("False", "host_move: clone"),
    # The ledger
    "check-and-set": ("None", "ledger: behind"),
    "pending-part-is-kept": ("False", "large_records: another_writers"),
    "used-part-is-kept": ("not is_pending", "large_records: killed"),
    "damaged-ledger": ("False", "ledger: damaged"),
    "forbidden-ledger-is-not-empty": ("False", "claims: cannot_see_is_not"),
    "vanished-ledger-is-an-error": ("False", "delete_preconditions: vanishes"),
    "lost-pin-is-no-consent": ("False", "delete_preconditions: without_the_last_commit"),
    # Export, import and the state branch
    "export-of-another-name": ("False", "state: foreign"),
    "import-overwrites-nothing": ("None", "state: overwrites_nothing"),
    "import-overwrites-no-snapshot": ("False", "state_snapshots: overwrites_no_record"),
    "import-repeats-no-snapshot": ("False", "state_snapshots: not_ready"),
    "import-checks-nomad": ("False", "recovery: nomad_alone"),
    "lost-disk-is-not-handed-out": ("False", "recovery: declared_anew"),
    "import-shares-no-disk": ("False", "state: overwrites_nothing"),
    "state-takes-the-write-lock": ("False", "state: write_lock"),
    "forget-leaves-no-step-half-done": ("False", "state: half_done"),
    "only-an-import-registers-again": ("False", "state: by_hand"),
    "imported-swap-is-not-guessed": ("False", "state: during_a_swap"),
    "full-branch-awaits-import": ("False", "state_branch: until_it_is_imported"),
    "only-the-leader-commits": ("False", "state_branch: no_longer_leads"),
    "state-branch-is-not-the-ref": ("False", "state_branch: refused"),
    "state-branch-is-not-head": ("False", "state_branch: refused"),
    # Who uses a volume
    "forbidden-list": ("None", "claims: never"),
    "forbidden-jobs-are-claims": ("False", "claims: cannot_see_jobs"),
    "only-batch-jobs-finish": ("True", "claims: no_allocation"),
    "label-counts-as-source": ("False", "claims: label"),
    "sticky-claim": ("[]", "claims: sticky"),
    "changed-jobs-are-listed": ("True", "claims: between_two_checks"),
    "job-without-allocation": ("[]", "claims: no_allocation"),
    "per-alloc-claim": ("set()", "claims: per_alloc"),
    # Any declared volume
    "other-owner": ("False", "discard_consent: another_names"),
    "paused": ("False", "planner: paused"),
    "default-namespace": ("False", "remove: default_namespace"),
    "name-is-free": ("False", "create: one_name"),
    "one-create-for-a-name": ("False", "create: one_name"),
    "vanished-gets-its-own-disk": ("False", "vanished_volumes: own_disk"),
    "down-node-strands": ("True", "planner: edit"),
    "host-never-shrinks": (ITS_ARGUMENT, "host_volumes: lower_minimum"),
    "constraints-come-first": ("False", "host_replace: probe_proves_nothing"),
    "in-place-is-written-out": ("False", "host_replace: offers"),
    "claimed-is-not-taken-over": ("None", "host_replace: takeover_waits"),
    "takeover-keeps-the-path": ("False", "host_replace: after_another_path"),
    "max-destroy": ("True", "planner: removal"),
    "member-by-member": ("False", "sets: member_by_member"),
    "harmless-goes-ahead": ("False", "interim_updates: growth and limit"),
    "growth-beside-a-rename": ("True", "interim_updates: rename"),
    # Consent to a recreate
    "never-beats-a-token": ("False", "discard_consent: never"),
    "token-names-one-change": ("'0' * 8", "recreate: pasted"),
    "restore-spends-tokens": ("0", "reverts: token"),
    "discard-is-written-out": ("False", "planner: edit"),
    "no-shrink": ("False", "discard_consent: reverting"),
    "revert-after-discard": ("False", "discard_consent: revert_after"),
    "only-edits-recreate": ("False", "discard_consent: no_edit"),
    "stale-checkout-recreates-nothing": ("False", "remove: stale_checkout"),
    "shared-not-recreated": ("False", "discard_consent: shared"),
    "claimed-is-not-recreated": ("None", "planner: edit"),
    # The steps of a recreate
    "recreate-copies-the-data": ("False", "recreate: by_default"),
    "stale-copy": ("False", "recreate_staging: had_the_disk"),
    "last-look-after-the-deregister": ("False", "recreate_staging: last_moment"),
    "attempt-is-remembered": ("None", "recreate_staging: revert"),
    "shared-attempt-is-not-deleted": ("False", "recreate_staging: another_volumes_disk"),
    "earlier-attempt-goes-first": ("False", "driver_habits: given_up_copy"),
    "neighbours-are-read": ("()", "driver_habits: no_file_declares"),
    "another-folder": ("False", "driver_habits: subdir"),
    "clone-takes-the-edit": ("False", "driver_habits: ignores"),
    "first-disk-is-new": ("True", "driver_habits: cut"),
    "like-names-in-turn": ("False", "driver_habits: begin_alike"),
    "loss-is-confirmed": ("False", "driver_habits: not_found"),
    "refused-purge-is-withdrawn": ("False", "driver_habits: origin"),
    "refusal-is-remembered": ("None", "recreate: refused_create"),
    "second-id-first": ("False", "recreate: by_default"),
    "id-taken-away-by-hand": ("False", "crash_faults: taken_away_by_hand"),
    "new-disk-is-new": ("False", "recreate: answers_with"),
    "disk-keeps-its-first-name": ("()", "delete_preconditions: first_name"),
    # Consent to a removal
    "distrusted-gives-no-consent": ("False", "reverts: cannot_give"),
    "uncommitted-gives-no-consent": ("False", "reverts: not_committed"),
    "withdrawal-is-recorded": ("False", "delete_preconditions: unreadable"),
    "held-file-withdraws": ("()", "delete_preconditions: whatever_holds"),
    "last-version-withdraws": ("()", "delete_preconditions: no_pass_saw"),
    "discard-withdrawn": ("False", "delete_preconditions: no_longer_consents"),
    # Removal
    "only-with-prune": ("False", "planner: removal"),
    "errors-stop-pruning": ("False", "planner: removal"),
    "unread-is-not-removed": ("True", "remove: excluded"),
    "hidden-keeps-a-retired-disk": ("False", "hidden_folders: within_its_grace"),
    "hidden-is-not-removed": ("desired.unread", "hidden_folders: keeps_its_volume"),
    "other-source-prunes-nothing": ("False", "remove: another_source"),
    "stale-checkout-prunes-nothing": ("False", "remove: stale_checkout"),
    "empty-tree-prunes-nothing": ("False", "planner: removal"),
    "reverted-rename": ("False", "reverts: reverted_rename"),
    "file-still-there": ("False", "remove: something_else"),
    "files-have-settled": ("False", "delete_preconditions: file_that_is_back"),
    "retain": ("False", "planner: removal"),
    "registered-is-not-deleted": ("False", "remove: registered"),
    "claimed-is-not-removed": ("None", "planner: removal"),
    "claimed-host-is-not-removed": ("None", "planner: removal"),
    # Snapshots
    "forbidden-snapshots-are-not-absent": ("False", "snapshots: cannot_see"),
    "recorded-before-it-is-asked": ("False", "snapshot_rules: taken_once"),
    "each-time-once": ("True", "snapshot_rules: taken_once"),
    "keep-counts-ready-ones": ("alike", "snapshots: last_ready_one"),
    "distrusted-prunes-no-snapshot": ("True", "snapshots: old_checkout"),
    "named-snapshot-is-spared": ("False", "snapshot_rules: blocked_restore_from"),
    "source-of-a-build-stays": ("False", "restore_from: is_being_made_from"),
    "change-waits-for-its-snapshot": ("True", "snapshots: waits_until"),
    "no-snapshot-no-change": ("False", "snapshots: blocks_the_change"),
    "snapshot-is-fresh": ("True", "snapshot_copy: written_since"),
    "snapshot-is-fresh-at-the-swap": ("False", "snapshot_rules: after_the_swap_began"),
    "earlier-delete-may-have-landed": ("True", "snapshot_rules: none_was_sent_before"),
    "forgotten-on-a-fresh-no": ("True", "snapshot_rules: is_not_forgotten"),
    "late-snapshot-is-dropped": ("False", "snapshot_rules: not_taken_later"),
    "queued-snapshot-delete-is-dropped": ("marked", "snapshot_rules: call_is_queued"),
    "purge-names-snapshots": ("False", "snapshots: purge_says"),
    "restore-needs-the-ability": ("False", "snapshot_copy: would_get_an_empty_disk"),
    "restore-takes-the-edit": ("False", "snapshot_copy: ignores"),
    "restore-own-and-ready": ("False", "restore_from: will_not_do"),
    "claimed-is-not-restored": ("None", "restore_from: waits_for"),
    "adoption-spends-restore-from": ("False", "restore_from: forgotten"),
    "snapshot-beats-an-empty-disk": ("False", "restore_from: lost_disk"),
    "namesakes-snapshots-are-spared": ("True", "restore_from: starts_anew"),
    "never-starts-empty": ("None", "snapshot_copy: staging_starts"),
    "change-waits-for-latecomers": ("{}", "change_properties: rarely_drawn"),
    "cut-over-mark-stays": ("True", "edit_sequences: never_left"),
    # Points and hooks
    "after-gives-the-order": ("list(by_volume)", "points: order_of_after"),
    "mate-is-awaited": ("False", "points: file_is_not_read"),
    "round-counts-every-member": ("(name_of(inputs, new), len(own))", "points: lacks_a_member"),
    "point-is-dropped-whole": ("False", "points: lets_go_of_it"),
    "keep-counts-complete-points": ("set()", "points: push_out"),
    "point-is-restored-whole": ("asked", "points: go_back_alone"),
    "point-is-one-change": ("False", "points: forgotten_its_job"),
    "incomplete-point-is-not-restored": ("point and is_own", "points: nor_offered"),
    "other-volume-must-be-readable": ("False", "points: staging_is_refreshed"),
    "failed-take-is-spoiled": ("is_own", "points: takes_its_mates"),
    "cut-off-take-is-spoiled": ("()", "points: whatever_fails"),
    "after-is-recorded-first": ("False", "points: no_further_point"),
    "take-is-not-asked-alone": ("False", "points: asked_for_alone"),
    "one-take-at-a-time": ("False", "points: no_new_pause"),
    "hook-must-succeed": ("False", "hooks: before_that_fails"),
    "ready-hook-must-last": ("False", "hooks: lock_that_ends"),
    "early-exit-is-no-success": ("False", "hook_runs: before_the_start"),
    "ready-hook-must-end-well": ("False", "hooks: does_not_end_well"),
    "no-after-in-another-pause": ("False", "points: later_take"),
    "no-join-across-a-restore": ("len(present | own) <= begun.size", "points: restored_disk"),
    "late-before-is-undone": ("False", "hooks: undone_again"),
    "hooked-task-must-not-restart": ("False", "hooks: restarts_in_the_pause"),
    "undeclared-hook-fails": ("False", "hooks: does_not_declare"),
    "unread-hooks-are-not-skipped": ("False", "hooks: want_of_the_file"),
    # The copy job
    "only-file-systems-are-copied": ("False", "copy_rules: names_the_cause"),
    "only-into-a-new-disk": ("''", "copy_rules: names_the_cause"),
    "users-job-comes-first": ("False", "copy_job: arrives"),
    "copy-exited-well": ("False", "copy_job: last_lines"),
    "copy-is-fresh": ("False", "copy_job: unwatched"),
    "copy-ended-while-watched": ("False", "copy_job: unwatched"),
    "registered-is-not-retired": ("False", "retype: cannot_be_made"),
    "new-type-is-not-empty": ("False", "retype: type_alone"),
    "moved-is-not-made-anew": ("[]", "retype: revert"),
    "retired-only-once-copied": ("former.intent", "retype: not_touched"),
    "source-of-a-move-is-not-pruned": ("False", "retype: cannot_be_made"),
    "copy-errors-are-scrubbed": (ITS_ARGUMENT, "copy_rules: echoes"),
    "secrets-stay-with-their-plugin": ("True", "copy_job: its_own_secrets"),
    "copy-job-is-ended": ("None", "copy_job: another_plugin"),
    # Jobs and timing
    "only-named-jobs": ("True", "restart_rules: anything_else"),
    "only-stoppable-jobs": ("False", "restart_rules: anything_else"),
    "no-stop-at-each-retry": ("False", "restart_rules: never_released"),
    "could-come-back": ("None", "restart_jobs: could_not_come_back"),
    "old-checkout-leaves-a-stop": ("False", "restart_jobs: newest_commit"),
    "other-paths-leave-a-stop": ("False", "restart_jobs: newest_commit"),
    "excluded-file-leaves-a-stop": ("False", "restart_jobs: newest_commit"),
    "only-own-files-start-a-job": ("True", "restart_jobs: environment_is_broken"),
    "task-events-hide-secrets": ("min(found)[1]", "restart_jobs: refused_mount"),
    "purge-may-hide-a-use": ("False", "purged_job: no_list_has_shown"),
    "older-versions-count": ("mounted is None", "purged_job: older_versions"),
    "own-comment": ("True", "forge: somebody_else"),
    "stopped-job-counts": ("False", "restart_rules: other_volumes"),
    "anothers-stop-wins": ("True", "restart_rules: whose_stop"),
    "mounts-are-vetted": ("False", "restart_jobs: may_not_mount"),
    "no-multiregion-stop": ("False", "restart_rules: anything_else"),
    "quota-is-vetted": ("False", "restart_enterprise: quota"),
    "no-tags-no-stop": ("False", "restart_jobs: without_tags"),
    "deployment-ends-first": ("False", "restart_jobs: awaits_its_health"),
    "no-revert-to-a-stop": ("()", "restart_jobs: auto_revert"),
    "window": ("True", "window: wait_until"),
    "freeze": ("False", "freeze: nothing_begins"),
    "damaged-freeze-holds": ("None", "freeze: damaged"),
    "max-capacity": ("True", "max_capacity: neither_made"),
    # Environments, links and files that cannot be read
    "unknown-environment": ("False", "environments: no_file_knows"),
    "pinned-environment": ("True", "environments: forgetting_the_flag"),
    "first-environment": ("True", "environments: first_apply"),
    "misspelt-environment": ("False", "overlay: misspelt"),
    "lost-pin-no-environment": ("False", "environments: lost_its_pin"),
    "skipped-file-withdraws": ("tuple(held)", "environments: takes_consent_back"),
    "opaque-file-removes-nothing": ("False", "symlinks: lfs_pointer"),
    "skipped-link-is-unread": ("()", "symlinks: breaks_behind"),
    "behind-a-link-is-kept": ("{}", "symlinks: moves_behind"),
    # What is used again
    "alike-only-as-recorded": ("False", "plan_cache_key: any_one_change"),
    "changed-is-planned-again": ("[]", "plan_cache: one_edit"),
    "changed-is-read-again": ("self._seen", "loop: drift_and"),
    # The gate, and what is held before it
    "delete-needs-consent": ("False", "gate: borne_out"),
    "shared-is-not-deleted": ("False", "gate: static_volume"),
    "source-is-not-deleted": ("False", "gate: outlasts_its_grace"),
    "used-is-not-deleted": ("False", "host_retired: not_purged"),
    "source-is-not-removed": ("False", "gate: source_is_removed"),
    "source-is-not-discarded": ("False", "gate: source_is_emptied"),
    "waiting-still-counts": ("proposal.state == 'ready'", "gate: node_that_is_down"),
    "purged-job-may-still-write": ("False", "purged_job: flushed"),
    "purged-first-by-consent": ("keys_by_name", "host_replace: goes_by_names"),
    "new-host-waits-for-the-purge": ("False", "host_replace: goes_by_names"),
    # Disks that may not be the right ones
    "replaced-disk-is-blocked": ("False", "replaced_disk: made_again_by_hand"),
    "keep-needs-its-own-disk": ("True", "replaced_disk: lower_keep"),
    "unrecorded-edit-blocks": ("False", "lost_ledger: until_the_ledger"),
    "block-outlasts-the-file": ("{}", "lost_ledger: leaves_and_returns"),
    "absent-disk-keeps-its-owner": ("None", "several_ledgers: stays_taken"),
    "gap-outlasts-the-pass": ("False", "lost_ledger: until_the_ledger"),
    "emptied-source-is-not-copied": ("False", "copy_contents: lost_its_mount"),
    "environments-apart": ("False", "several_ledgers: does_not_register"),
    "unknown-secrets": ("True", "copy_contents: no_secret"),
    # Sizes, clocks and jobs
    "costly-slip": ("False", "max_capacity: tebibyte"),
    "short-copy-is-grown": ("False", "driver_limits: snapshots_size"),
    "grown-is-recorded": ("asked", "slow_growth: cut_off"),
    "lost-claim-fails": ("()", "slow_growth: claim_that_is_lost"),
    "free-and-refused": ("False", "restart_rules: refuses_a_free_volume"),
    "ephemeral-disk-is-kept": ("False", "driver_limits: ephemeral"),
    "future-snapshot-ends-no-schedule": ("False", "clocks: already_dated"),
    # The page, --new-source and environments
    "page-needs-a-token": ("False", "page_access: signing_in"),
    "acceptance-ends": ("key in self._accepted", "page_access: remembered_briefly"),
    "outage-admits-no-stranger": ("True", "page_access: bounded_time"),
    "bad-token-is-no-outage": ("True", "page_access: is_no_outage"),
    "cookie-holds-no-token": ("self._cookie(token, LASTS, over_tls)", "page_access: signing_in"),
    "new-source-is-used-once": ("False", "loop_new_source: task_that_restarts"),
    "new-source-lapses": ("False", "loop_new_source: lapses"),
    "new-source-is-that-of-the-start": ("False", "loop_new_source: after_its_start"),
    "pin-is-checked": ("False", "ledger_choice: no_command_touches"),
    "several-ledgers-need-a-name": ("False", "ledger_choice: several_ledgers"),
    "forbidden-pin-is-not-absent": ("False", "ledger_choice: only_its_own_name"),
    "export-of-another-environment": ("False", "ledger_choice: pin_of_the_export"),
    "import-into-another-ledger": ("False", "ledger_choice: pin_of_the_export"),
    "environments-share-no-storage": ("False", "shared_storage: each_route"),
    "trial-is-no-copy": ("False", "copy_trial: keeps_running"),
    "trial-before-the-stop": ("True", "copy_trial: trial_that_fails"),
    "job-contradicts-the-fs-type": ("False", "copy_mounts: contradicts"),
    # Changes
    "mounted-together-change-together": ("()", "changes: holds_the_whole_change"),
    "change-outlasts-its-job": ("False", "changes: purged_job"),
    "unread-sibling-holds": ("False", "changes: some_of_its_files"),
    "committed-is-rebuilt": ("False", "changes: loses_its_staging_id"),
    "distinct-hosts-stay-distinct": ("None", "changes: distinct_hosts"),
    "served-disk-is-kept": ("False", "edit_sequences: either_disk"),
    "set-is-restored-whole": ("False", "changes: all_indexes_together"),
    "one-blocked-edit-holds-all": ("False", "changes: holds_the_whole_change"),
    "built-before-the-stop": ("None", "changes: built_beforehand"),
    "all-are-built-first": ("False", "changes: slow_copy"),
    "no-new-disk-before-the-commit": ("False", "changes: no_new_disk_gets"),
    "change-rolls-back-whole": ("None", "changes: in_one_command"),
    "commit-is-kept": ("False", "changes: cannot_take_over"),
    "committed-goes-forward": ("False", "changes: cannot_take_over"),
    "only-own-files-roll-back": ("''", "changes: leaves_a_running_copy"),
    "only-own-files-stop-a-job": ("''", "changes: stops_no_job or stop_no_job"),
    "consent-lasts-the-swap": ("True", "changes: edit_during_a_copy"),
    "served-disk-outlasts-a-revert": ("False", "edit_sequences: outlasts_a_deregister"),
    # One member at a time
    "deploy-beats-a-hold": ("False", "rolling: somebody_makes"),
    "restore-is-not-rolled": ("False", "rolling: a_restore"),
    "one-member-at-a-time": ("False", "rolling: does_not_come_back"),
    "failed-member-ends-the-roll": ("False", "rolling: does_not_come_back"),
    "others-must-be-up": ("None", "rolling: while_another_is_down"),
    "others-must-be-healthy": ("False", "rolling: fails_its_check"),
    "hold-is-always-lifted": ("False", "rolling: somebody_makes"),
    "hold-ends-for-a-failure": ("True", "rolling: another_member_fails"),
    "member-stop-is-vetted": ("False", "rolling: never_stops_the_whole_job"),
    # The first pass, and emptying a node
    "seed-has-its-own-folder": ("is_created", "first_pass: name_the_folder"),
    "seed-is-recorded-first": ("False", "first_pass: no_seed_is_left"),
    "seed-is-a-new-disk": ("False", "first_pass: answers_with_the_source"),
    "announced-volume-takes-no-job": ("False", "first_pass: no_job_can_mount"),
    "avoid-nodes-is-followed": ("False", "avoid_nodes: edit_of_the_list"),
    "emptying-a-node-keeps-data": ("True", "avoid_nodes: keeps_its_data"),
    "nothing-moves-to-an-avoided-node": ("False", "avoid_nodes: no_move_ends"),
    # Inside a backup job
    "last-pass-must-be-still": ("False", "backups_in_use: files_that_change"),
    "backup-waits-for-its-after-hook": ("None", "copier_restic: its_hooks_have_succeeded"),
    "draft-is-no-backup": ("backup", "copier_restic: its_hooks_have_succeeded"),
    "emptied-volume-is-not-backed-up": ("False", "copier_restic: lost_all_its_files"),
    "incomplete-backup-fails": ("False", "copier_restic: cannot_read"),
    "unproven-files-are-read-again": ("True", "copier_restic: around_a_pass"),
    "only-stale-locks-are-removed": (
        "self._run(('unlock', '--remove-all'), None)",
        "copier_restic: live_lock",
    ),
    "each-job-has-its-own-host-name": ("{}", "backups: schedule"),
    "restic-is-scrubbed": ("list(lines)", "copier_restic: without_the_credentials"),
    "restore-overwrites-nothing": ("False", "copier_restic: overwrites_no"),
    "only-no-repository-is-created": ("False", "copier_restic: only_on_order"),
    # Making and testing backups
    "each-backup-once": ("True", "backup_rules: backed_up_once"),
    "few-backups-at-once": ("99", "backup_rules: only_a_few"),
    "backup-makes-way": ("False", "backup_rules: only_a_few or job_that_comes"),
    "repeated-take-is-another-point": ("False", "backup_rules: another_moment"),
    "first-pass-comes-before-the-stop": ("False", "backup_rules: after_the_first_pass"),
    "backup-window": ("False", "backup_rules: after_the_first_pass"),
    "test-restores-first": ("False", "backup_rules: test_that_fails"),
    "login-stays-with-its-registry": ("False", "backup_rules: registry"),
    "one-write-to-a-series": ("False", "backup_rules: end_together"),
    # Deleting backups
    "newest-backup-is-kept": ("set()", "backup_rules: schedules_zone"),
    "verified-backup-is-kept": ("set()", "backup_rules: last_verified"),
    "keep-only-its-own-series": ("listed", "backup_rules: two_clusters"),
    "backups-go-by-points": ("self._agrees(backup)", "backup_rules: lets_go"),
    "named-backup-is-spared": ("False", "backup_rules: restore_waits_for"),
    "lost-volume-keeps-its-backups": ("''", "backup_rules: keep_deletes_nothing"),
    "distrusted-deletes-no-backup": ("''", "backup_rules: keep_deletes_nothing"),
    "empty-disk-begins-a-series": ("False", "backup_restores: pushes_out_no_backup"),
    # Restoring backups
    "backed-up-never-starts-empty": ("False", "backup_restores: dead_cluster"),
    "backed-up-needs-a-token": ("False", "backup_restores: discard_needs_a_token"),
    "backup-beats-an-empty-folder": ("False", "backup_restores: lost_disk"),
    "forbidden-backups-are-not-absent": ("False", "backup_status: cannot_read_the_records"),
    "doomed-backup-is-not-restored": ("True", "backup_restores: delete_is_under_way"),
    "returned-volume-is-retired": ("False", "backup_restores: dead_nodes or node_that_returns"),
    # Growing a full disk
    "grow-needs-fresh": ("dict(self._full)", "gauges: goes_stale"),
    "grow-needs-two-readings": ("True", "gauges: two_readings"),
    "repeated-stats-are-not-new": ("False", "gauges: two_readings"),
    "grow-keeps-to-its-ceiling": ("rule.size_after(disk.capacity)", "grow: ceiling"),
    "shared-file-system-never-grows": ("False", "grow: needs_a_person"),
    "file-system-must-follow": ("False", "grow: has_followed"),
    "grow-rests": ("False", "grow: rests"),
    "frozen-does-not-grow": ("False", "grow: nothing_grows"),
    # Retired disks
    "grace": ("False", "recreate: within_its_grace"),
    "purge-only-the-same-disk": ("False", "discard_consent: purge"),
    "doomed-is-not-handed-out": ("True", "delete_preconditions: not_handed_out"),
    "unanswered-delete-is-waited-out": ("False", "delete_preconditions: restored_by_hand"),
}


def markers():
    """Each guard's name, with its file and line."""
    for path in sorted(SOURCE.rglob("*.py")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if found := re.search(r"# guard: ([a-z-]+)$", line):
                yield found[1], path, number


def broken(name, path, line):
    """The file's source without that guard."""
    tree = ast.parse(path.read_text())
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    *_, guard = (node for node in statements if node.lineno <= line <= node.end_lineno)
    part, becomes = "test" if isinstance(guard, ast.If) else "value", GUARDS[name][0]
    old = getattr(guard, part)
    new = old.args[0] if becomes == ITS_ARGUMENT else ast.parse(becomes, mode="eval").body
    setattr(guard, part, new)
    return ast.unparse(tree)


def is_caught(name, path, line):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(SOURCE, Path(folder, "volward"))
        (copy / path.relative_to(SOURCE)).write_text(broken(name, path, line))
        file, keyword = GUARDS[name][1].split(": ")
        files = ROOT.glob(f"tests/*/test_{file}.py")
        command = [sys.executable, "-m", "pytest", "-xq", *files, "-k", keyword]
        env = os.environ | {"PYTHONPATH": folder}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    caught = "1 failed" in done.stdout
    print(f"{'caught' if caught else 'MISSED'}  {name}", flush=True)
    return caught


def main(names):
    trials = [each for each in markers() if each[0] in (names or GUARDS)]
    with ThreadPoolExecutor(4) as pool:
        caught = sum(pool.map(lambda trial: is_caught(*trial), trials))
    print(f"{caught} of {len(trials)} broken guards made a test fail")
    sys.exit(caught < len(trials))


if __name__ == "__main__":
    main(sys.argv[1:])
