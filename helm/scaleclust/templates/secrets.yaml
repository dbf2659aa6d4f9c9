{{- if not .Values.api.existingSecret }}
{{- $name := include "scaleclust.tokenSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
{{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
data: {{ toJson . }}
{{- else }}
data:
  token: {{ randAlphaNum 48 | b64enc }}
{{- end }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- if .Values.scheduler.external }}
{{- fail "An external scheduler needs tls.existingSecret, with a certificate from its CA, or else tls.enabled=false." }}
{{- end }}
{{- $name := include "scaleclust.tlsSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
type: kubernetes.io/tls
{{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
data: {{ toJson . }}
{{- else }}
{{- /* Dask trusts whatever the CA has signed, so its key is thrown away after one use. */}}
{{- $ca := genCA (printf "%s-ca" $name) 3650 }}
{{- $certificate := genSignedCert $name nil (list (printf "%s-scheduler" (include "scaleclust.name" .))) 3650 $ca }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}
