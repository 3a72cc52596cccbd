# For `promtool test rules`. Its clock starts at 0.
rule_files: [../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a snapshot is overdue after an hour, through a failover, until one is ready
    interval: 1m
    input_series:
      - series: volward_snapshot_due_timestamp_seconds{job="v",instance="a",namespace="prod",volume="db"}
        values: 600x72 stale
      - series: volward_snapshot_due_timestamp_seconds{job="v",instance="b",namespace="prod",volume="db"}
        values: _x73 600x16 87000x10
      - series: volward_snapshot_due_timestamp_seconds{job="v",instance="a",namespace="prod",volume="web"}
        values: 86400x100
    alert_rule_test:
      - {eval_time: 70m, alertname: VolwardSnapshotOverdue}
      - eval_time: 77m
        alertname: VolwardSnapshotOverdue
        exp_alerts:
          - exp_labels: {severity: warning, job: v, namespace: prod, volume: db}
            exp_annotations:
              summary: The snapshot of prod/db is over an hour late
              description: The volume may be paused, or its plugin slow or down. See `volward status`.
      - {eval_time: 95m, alertname: VolwardSnapshotOverdue}

  - name: only a failure that lasts is told
    interval: 1m
    input_series:
      - series: volward_snapshot_failing{job="v",instance="a",namespace="prod",volume="db"}
        values: 1x20 0x10
      - series: volward_snapshot_failing{job="v",instance="a",namespace="prod",volume="web"}
        values: 1x10 0x20
    alert_rule_test:
      - {eval_time: 10m, alertname: VolwardSnapshotFailing}
      - eval_time: 16m
        alertname: VolwardSnapshotFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: v, namespace: prod, volume: db}
            exp_annotations:
              summary: A snapshot of prod/db cannot be taken or deleted
              description: See `volward status` and `volward snapshot list`.
      - {eval_time: 25m, alertname: VolwardSnapshotFailing}

  - name: a backup is late after six hours, and fails after half an hour
    interval: 1m
    input_series:
      - series: volward_volume_backup_due_timestamp_seconds{job="v",instance="a",type="csi",namespace="prod",volume="db",node=""}
        values: 0x400
      - series: volward_volume_backup_failing{job="v",instance="a",type="csi",namespace="prod",volume="db",node=""}
        values: 1x40 0x20
      - series: volward_volume_backup_failing{job="v",instance="a",type="csi",namespace="prod",volume="web",node=""}
        values: 1x20 0x40
    alert_rule_test:
      - {eval_time: 6h, alertname: VolwardVolumeBackupOverdue}
      - eval_time: 6h7m
        alertname: VolwardVolumeBackupOverdue
        exp_alerts:
          - exp_labels: {severity: warning, job: v, namespace: prod, volume: db}
            exp_annotations:
              summary: The backup of prod/db is over six hours late
              description: "The volume may be paused or frozen, or its backup slow. See `volward status`."
      - eval_time: 31m
        alertname: VolwardVolumeBackupFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: v, namespace: prod, volume: db}
            exp_annotations:
              summary: A backup of prod/db cannot be made or deleted
              description: "`volward status` has the cause."

  - name: a test that fails is told, and so is one that never runs
    interval: 1m
    input_series:
      - series: volward_volume_backup_verify_failing{job="v",instance="a",type="csi",namespace="prod",volume="db",node=""}
        values: 1x10 0x1500
      - series: volward_volume_backup_verify_due_timestamp_seconds{job="v",instance="a",type="csi",namespace="prod",volume="web",node=""}
        values: 0x1500
    alert_rule_test:
      - eval_time: 6m
        alertname: VolwardVolumeBackupNotRestoring
        exp_alerts:
          - exp_labels: {severity: critical, job: v, namespace: prod, volume: db}
            exp_annotations:
              summary: The backup of prod/db has failed its test, or the test is a day late
              description: "`volward status` has the cause, and `volward backup verify` tests it again."
      - eval_time: 24h7m
        alertname: VolwardVolumeBackupNotRestoring
        exp_alerts:
          - exp_labels: {severity: critical, job: v, namespace: prod, volume: web}
            exp_annotations:
              summary: The backup of prod/web has failed its test, or the test is a day late
              description: "`volward status` has the cause, and `volward backup verify` tests it again."

  - name: a disk is told of when it is nearly full, and a day before that
    interval: 1m
    input_series:
      - series: volward_volume_used_percent{job="v",instance="a",type="csi",namespace="prod",volume="db",node="n1"}
        values: 95x99
      - series: volward_volume_inodes_used_percent{job="v",instance="a",type="csi",namespace="prod",volume="web",node="n1"}
        values: 91x99
      - series: volward_volume_used_percent{job="v",instance="a",type="csi",namespace="prod",volume="web",node="n1"}
        values: 60x99
      - series: volward_volume_available_bytes{job="v",instance="a",type="csi",namespace="prod",volume="db",node="n1"}
        values: 1000x99
      - series: volward_volume_available_bytes{job="v",instance="a",type="csi",namespace="prod",volume="web",node="n1"}
        values: 1000-1x99
      - series: volward_volume_measured_timestamp_seconds{job="v",instance="a",type="csi",namespace="prod",volume="db",node="n1"}
        values: 0+60x99
      - series: volward_volume_measured_timestamp_seconds{job="v",instance="a",type="csi",namespace="prod",volume="web",node="n1"}
        values: 0+60x99
    alert_rule_test:
      - eval_time: 6m
        alertname: VolwardVolumeNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, job: v, namespace: prod, volume: db, node: n1}
            exp_annotations:
              summary: prod/db is 95% full
              description: "`volward status` prints the line that grows it."
      - eval_time: 6m
        alertname: VolwardVolumeOutOfInodes
        exp_alerts:
          - exp_labels: {severity: critical, job: v, namespace: prod, volume: web, node: n1}
            exp_annotations:
              summary: prod/web has used 91% of its inodes
              description: "Delete small files, or grow the volume."
      - eval_time: 70m
        alertname: VolwardVolumeFullWithinADay
        exp_alerts:
          - exp_labels: {severity: warning, job: v, namespace: prod, volume: web, node: n1}
            exp_annotations:
              summary: At its present rate, prod/web is full within a day
              description: "Raise its capacity_min, or give it a grow block."
