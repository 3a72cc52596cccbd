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
