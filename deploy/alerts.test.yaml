rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a job fails
    interval: 1m
    input_series:
      - {series: 'scaleclust_jobs_ended_total{state="failed"}', values: 2x9 3x60}
      - {series: 'scaleclust_jobs_ended_total{state="succeeded"}', values: 0+1x70}
    alert_rule_test:
      - {eval_time: 9m, alertname: ScaleclustJobFailed, exp_alerts: []}
      - eval_time: 11m
        alertname: ScaleclustJobFailed
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations:
              summary: A job has failed. `scaleclust jobs --state failed` gives the reason.
      - {eval_time: 60m, alertname: ScaleclustJobFailed, exp_alerts: []}

  - name: one nightly job fails and then goes stale, and a retired one is let be
    interval: 1m
    input_series:
      - {series: 'scaleclust_schedule_failed{schedule="cells"}', values: 0x4 1x25 0x10}
      - {series: 'scaleclust_schedule_failed{schedule="retired"}', values: 1x40}
      - series: scaleclust_schedule_deadline_timestamp_seconds{schedule="cells"}
        values: 600x30 100000x10
    alert_rule_test:
      - {eval_time: 3m, alertname: ScaleclustNightlyFailed, exp_alerts: []}
      - eval_time: 6m
        alertname: ScaleclustNightlyFailed
        exp_alerts:
          - exp_labels: {severity: critical, schedule: cells}
            exp_annotations: {summary: The latest job of cells failed.}
      - {eval_time: 12m, alertname: ScaleclustNightlyStale, exp_alerts: []}
      - eval_time: 20m
        alertname: ScaleclustNightlyStale
        exp_alerts:
          - exp_labels: {severity: critical, schedule: cells}
            exp_annotations: {summary: The schedule cells has not succeeded in time.}
      - {eval_time: 35m, alertname: ScaleclustNightlyStale, exp_alerts: []}
      - {eval_time: 35m, alertname: ScaleclustNightlyFailed, exp_alerts: []}

  - name: rows stop, then edges, while another service is idle
    interval: 1m
    input_series:
      - {series: 'scaleclust_jobs{state="running", instance="busy"}', values: 1x70}
      - {series: 'scaleclust_jobs{state="running", instance="idle"}', values: 0x70}
      - {series: 'scaleclust_rows_total{instance="busy"}', values: 0+100x10 1000x59}
      - {series: 'scaleclust_edges_total{instance="busy"}', values: 0+100x40 4000x29}
    alert_rule_test:
      - {eval_time: 45m, alertname: ScaleclustThroughputStalled, exp_alerts: []}
      - eval_time: 65m
        alertname: ScaleclustThroughputStalled
        exp_alerts:
          - exp_labels: {severity: warning, state: running, instance: busy}
            exp_annotations:
              summary: A job is running, but has processed no rows or edges for 20 minutes.

  - name: the service disappears
    interval: 1m
    input_series:
      - {series: scaleclust_queue_limit, values: 1000x20 stale}
    alert_rule_test:
      - {eval_time: 25m, alertname: ScaleclustServiceDown, exp_alerts: []}
      - eval_time: 35m
        alertname: ScaleclustServiceDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The service is not being scraped, so no other alert of it can fire.
