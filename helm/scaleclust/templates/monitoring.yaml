{{- define "scaleclust.monitorMetadata" -}}
metadata:
  name: {{ include "scaleclust.name" . }}
  labels:
    {{- include "scaleclust.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "scaleclust.monitorMetadata" . }}
spec:
  selector:
    matchLabels: {{- include "scaleclust.component" (list . "api") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "scaleclust.monitorMetadata" . }}
spec:
  selector:
    matchLabels: {{- include "scaleclust.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "scaleclust.monitorMetadata" . }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "scaleclust.monitorMetadata" . }}
    grafana_dashboard: "1"
data:
  scaleclust.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
