apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scaleclust.name" . }}
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
