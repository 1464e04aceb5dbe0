global:
  scrape_interval: 15s

scrape_configs:
  - job_name: quantd
    static_configs:
      - targets: ["quantd:9464"]
