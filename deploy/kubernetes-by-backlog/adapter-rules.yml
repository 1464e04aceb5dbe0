# For prometheus-adapter's configuration. Every node reports the whole cluster's count, hence the maximum.
externalRules:
  - seriesQuery: quantd_unfinished_jobs{job="quantd"}
    resources:
      namespaced: false
    metricsQuery: max(quantd_unfinished_jobs{job="quantd"})
