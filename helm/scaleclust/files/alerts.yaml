groups:
  - name: scaleclust
    rules:
      - alert: ScaleclustJobFailed
        expr: increase(scaleclust_jobs_ended_total{state="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A job has failed. `scaleclust jobs --state failed` gives the reason.

      - alert: ScaleclustNightlyFailed
        # It goes on firing until the schedule succeeds, or is no longer expected.
        expr: scaleclust_schedule_failed == 1 and scaleclust_schedule_deadline_timestamp_seconds
        labels: {severity: critical}
        annotations:
          summary: The latest job of {{ $labels.schedule }} failed.

      - alert: ScaleclustNightlyStale
        expr: time() > scaleclust_schedule_deadline_timestamp_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The schedule {{ $labels.schedule }} has not succeeded in time.

      - alert: ScaleclustThroughputStalled
        expr: |
          scaleclust_jobs{state="running"} > 0
          unless on (instance) rate(scaleclust_rows_total[10m]) > 0
          unless on (instance) rate(scaleclust_edges_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A job is running, but has processed no rows or edges for 20 minutes.

      - alert: ScaleclustServiceDown
        expr: absent(scaleclust_queue_limit)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The service is not being scraped, so no other alert of it can fire.
