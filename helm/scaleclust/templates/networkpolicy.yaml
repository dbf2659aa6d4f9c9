{{- if .Values.networkPolicy.enabled }}
{{- $peers := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "scaleclust.name" . }}
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "scaleclust.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8780}]
      from:
        - podSelector:
            matchLabels: {{- include "scaleclust.component" (list . "nightly") | nindent 14 }}
        {{- range concat $peers.apiClients (ternary $peers.ingressController list .Values.ingress.enabled) }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{port: 8786}, {port: 8788}, {port: 8789}]
      from:
        {{- range list "api" "scheduler" "worker" }}
        - podSelector:
            matchLabels: {{- include "scaleclust.component" (list $ .) | nindent 14 }}
        {{- end }}
        {{- range $peers.daskClients }}
        - {{ toJson . }}
        {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $peers.monitoring }}
    - ports: [{port: 8780}, {port: 8787}, {port: 8790}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
