# For one server or one cluster, scraped as the job "quantd".
groups:
  - name: quantd
    rules:
      - alert: QuantdDown
        expr: absent(up{job="quantd"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No quantd answers. Accepted jobs are kept, and run when it is back.

      - alert: QuantdNodeDown
        expr: up{job="quantd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A container that is gone leaves DNS, and so has no `up` to be 0. An
      # autoscaler's usual floor is the measure.
      - alert: QuantdNodeMissing
        expr: count(up{job="quantd"}) < quantile_over_time(0.1, count(up{job="quantd"})[1d:1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus finds {{ $value }} nodes, fewer than in nine tenths of the last day."

      - alert: QuantdQueueStalled
        expr: max(quantd_queue_depth) > 0 and sum(quantd_busy_workers) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait and none runs. Check that workers are up, and can reach the queue and the disk.

      - alert: QuantdQueueSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(quantd_queue_wait_seconds_bucket[30m]))) > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: One job in ten waits over 1,000 seconds to start. Add workers.

      - alert: QuantdQueueErrors
        expr: sum(rate(quantd_queue_errors_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calls to SQLite or Temporal keep failing. The logs give the cause.

      - alert: QuantdStoreErrors
        expr: sum(rate(quantd_store_errors_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests to the bucket keep failing, so jobs wait. The logs give the cause.

      - alert: QuantdWorkersUnconfined
        expr: min by (mechanism) (quantd_worker_confinement) == 0
        labels: {severity: warning}
        annotations:
          summary: "A node's kernel does not offer {{ $labels.mechanism }}, so its workers are not fully confined."

      # Bad models and missed requirements are the callers' affair.
      - alert: QuantdJobsFailing
        expr: >-
          sum(increase(quantd_jobs_total{outcome="failed"}[30m])) > 2
          and sum(rate(quantd_jobs_total{outcome="failed"}[30m])) / sum(rate(quantd_jobs_total[30m])) > 0.1
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the jobs fail through a crash or a limit. The logs give each one's cause.

      # One bad model accounts for three.
      - alert: QuantdWorkersCrashing
        expr: sum(increase(quantd_worker_crashes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Workers keep dying. If it is for lack of memory, lower the memory budget.

      - alert: QuantdRefusingWork
        expr: sum by (reason) (rate(quantd_refusals_total{reason=~"queue_full|too_many_calls"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep being refused ({{ $labels.reason }}). Add workers, or raise the limit."

      - alert: QuantdBadTokens
        expr: sum(rate(quantd_refusals_total{reason="unauthenticated"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep arriving without a valid token.

      - alert: QuantdDiskFull
        expr: sum(increase(quantd_refusals_total{reason="disk_full"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls fail because the disk is full. Add space, or lower the disk budget.

      # Not increase(): a server finds damaged records before its first scrape.
      - alert: QuantdDataDamaged
        expr: >-
          quantd_damaged_blobs_total > (quantd_damaged_blobs_total offset 1h or 0 * quantd_damaged_blobs_total)
          or quantd_damaged_records_total > (quantd_damaged_records_total offset 1h or 0 * quantd_damaged_records_total)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damage in the data folder. Its log says where. Check the disk."

      - alert: QuantdDiskLow
        expr: min(quantd_disk_free_bytes) < 5 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The data folder's disk has under 5 GiB free.

      # Longer than the grace for which blobs stay in any case.
      - alert: QuantdOverDiskBudget
        expr: max(quantd_store_bytes) > max(quantd_store_budget_bytes)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: What is in use exceeds the disk budget, so results are dropped early. Raise the budget.

      - alert: QuantdGarbageNotCollected
        expr: time() - max(quantd_gc_last_success_timestamp_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No garbage collection has ended for over an hour, so the disk will fill.
