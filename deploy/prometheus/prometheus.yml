global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the dashboard expect this job name.
  - job_name: quantd
    dns_sd_configs:
      - names: [quantd]
        type: A
        port: 9464
