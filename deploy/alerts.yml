# Prometheus alert rules. Scrape /metrics of every copy: only the leader reports on volumes.
groups:
  - name: volward
    rules:
      - alert: VolwardPluginDown
        expr: min by (job, plugin) (volward_plugin_healthy) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "CSI plugin {{ $labels.plugin }} is down or gone"
          description: Mounted volumes keep working, but none can be made, grown or moved.

      - alert: VolwardDiskLost
        expr: increase(volward_disks_lost_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A disk was gone, and an empty one took its place
          description: "`volward status` names the volume."

      - alert: VolwardJobNotBack
        expr: max by (job) (volward_jobs_restarting) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: A job that volward stopped for a change has been down for 30 minutes
          description: "`volward status` tells why. `volward freeze` starts it without the change."

      - alert: VolwardNoLeader
        expr: max by (job) (volward_leader) == 0 or absent(volward_leader)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No copy of volward leads, so nothing is reconciled or watched

      - alert: VolwardFailing
        expr: >-
          sum by (job) (increase(volward_passes_total{result!="error"}[10m])) == 0
          and sum by (job) (increase(volward_passes_total{result="error"}[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Every pass ends in an error
          description: "See `volward status`."

      - alert: VolwardNeedsDecision
        expr: max by (job) (volward_volumes{state="blocked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes wait for a person's decision"

      - alert: VolwardLongWait
        expr: max by (job) (volward_oldest_wait_seconds) > 86400
        labels: {severity: info}
        annotations:
          summary: A volume has waited a day for a release, a node, a plugin, a window or a thaw

      - alert: VolwardSourceStale
        expr: time() - max by (job) (volward_last_fetch_timestamp_seconds) > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The repository has not been fetched for 15 minutes, so pushes are not applied

      - alert: VolwardBackupFailing
        expr: max by (job) (volward_backup_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The ledger cannot be saved to the state branch
          description: "See `volward status`."

      - alert: VolwardNotDelivering
        expr: >-
          sum by (job, receiver) (increase(volward_deliveries_total{result="dropped"}[1h])) > 0
          or max by (job, receiver) (volward_deliveries_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages or commit statuses do not reach {{ $labels.receiver }}"
          description: "The log has its answer. `volward notify` sends a test message."

      - alert: VolwardRetiredDiskForgotten
        expr: max by (job, namespace, plugin) (volward_retired_oldest_seconds) > 30 * 86400
        labels: {severity: info}
        annotations:
          summary: "A disk in {{ $labels.namespace }} was retired over 30 days ago, and is still paid for"
          description: "See `volward retired list`."

      - alert: VolwardSnapshotOverdue
        expr: time() - max by (job, namespace, volume) (volward_snapshot_due_timestamp_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The snapshot of {{ $labels.namespace }}/{{ $labels.volume }} is over an hour late"
          description: "The volume may be paused, or its plugin slow or down. See `volward status`."

      - alert: VolwardSnapshotFailing
        expr: max by (job, namespace, volume) (volward_snapshot_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A snapshot of {{ $labels.namespace }}/{{ $labels.volume }} cannot be taken or deleted"
          description: "See `volward status` and `volward snapshot list`."

      - alert: VolwardVolumeBackupOverdue
        expr: time() - min by (job, namespace, volume) (volward_volume_backup_due_timestamp_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backup of {{ $labels.namespace }}/{{ $labels.volume }} is over six hours late"
          description: "The volume may be paused or frozen, or its backup slow. See `volward status`."

      - alert: VolwardVolumeBackupFailing
        expr: max by (job, namespace, volume) (volward_volume_backup_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A backup of {{ $labels.namespace }}/{{ $labels.volume }} cannot be made or deleted"
          description: "`volward status` has the cause."

      - alert: VolwardVolumeBackupNotRestoring
        expr: >-
          max by (job, namespace, volume) (volward_volume_backup_verify_failing) > 0
          or time() - min by (job, namespace, volume) (volward_volume_backup_verify_due_timestamp_seconds) > 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The backup of {{ $labels.namespace }}/{{ $labels.volume }} has failed its test, or the test is a day late"
          description: "`volward status` has the cause, and `volward backup verify` tests it again."

      - alert: VolwardVolumeNearlyFull
        expr: max by (job, namespace, volume, node) (volward_volume_used_percent) >= 90
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.volume }} is {{ $value }}% full"
          description: "`volward status` prints the line that grows it."

      - alert: VolwardVolumeOutOfInodes
        expr: max by (job, namespace, volume, node) (volward_volume_inodes_used_percent) >= 90
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.volume }} has used {{ $value }}% of its inodes"
          description: "Delete small files, or grow the volume."

      - alert: VolwardVolumeFullWithinADay
        expr: >-
          max by (job, namespace, volume, node) (
            predict_linear(volward_volume_available_bytes[6h], 86400) < 0
            and volward_volume_used_percent > 50
            and time() - volward_volume_measured_timestamp_seconds < 600
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At its present rate, {{ $labels.namespace }}/{{ $labels.volume }} is full within a day"
          description: "Raise its capacity_min, or give it a grow block."
