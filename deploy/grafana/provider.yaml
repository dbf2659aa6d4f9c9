apiVersion: 1
providers:
  - {name: scaleclust, type: file, options: {path: /etc/dashboards}}
