global: {scrape_interval: 10s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: scaleclust
    static_configs:
      - targets: ["api:8780", "scheduler:8787"]
    dns_sd_configs:
      - {names: [worker], type: A, port: 8790}
