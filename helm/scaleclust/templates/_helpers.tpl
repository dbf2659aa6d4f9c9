{{/* Short enough to leave room for a nightly job's name in a CronJob's 52 characters. */}}
{{- define "scaleclust.name" -}}
{{- $name := ternary .Release.Name (printf "%s-scaleclust" .Release.Name) (contains "scaleclust" .Release.Name) -}}
{{- if gt (len $name) 27 -}}
{{ printf "%s-%s" ($name | trunc 20 | trimSuffix "-") ($name | sha256sum | trunc 6) }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{- define "scaleclust.selector" -}}
app.kubernetes.io/name: scaleclust
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scaleclust.labels" -}}
{{ include "scaleclust.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list of the root and a component. */}}
{{- define "scaleclust.component" -}}
{{ include "scaleclust.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "scaleclust.tokenSecret" -}}
{{ .Values.api.existingSecret | default (printf "%s-token" (include "scaleclust.name" .)) }}
{{- end }}

{{- define "scaleclust.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "scaleclust.name" .)) }}
{{- end }}

{{- define "scaleclust.protocol" -}}
{{ ternary "tls" "tcp" .Values.tls.enabled }}
{{- end }}

{{- define "scaleclust.schedulerAddress" -}}
{{ .Values.scheduler.external | default (printf "%s://%s-scheduler:8786" (include "scaleclust.protocol" .) (include "scaleclust.name" .)) }}
{{- end }}

{{/* Takes a list of the root and the values of a role. */}}
{{- define "scaleclust.pod" -}}
{{- $root := first . -}}
serviceAccountName: {{ include "scaleclust.name" $root }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "scaleclust.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a list of the root and the values of a role. numba must be able to write to its cache. */}}
{{- define "scaleclust.copyCompiled" -}}
- name: copy-compiled
  {{- include "scaleclust.container" (first .) | nindent 2 }}
  command: [cp, -R, /opt/compiled/., /tmp/compiled]
  resources: {{ toJson (last .).resources }}
  volumeMounts:
    - {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "scaleclust.daskEnv" -}}
- {name: TMPDIR, value: /tmp}
- {name: NUMBA_CACHE_DIR, value: /tmp/compiled}
- name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
  value: '["distributed.http.scheduler.prometheus", "distributed.http.health"]'
{{- if .Values.tls.enabled }}
- {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
- {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/scaleclust/tls/ca.crt}
{{- range list "CLIENT" "SCHEDULER" "WORKER" }}
- {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__CERT, value: /etc/scaleclust/tls/tls.crt}
- {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__KEY, value: /etc/scaleclust/tls/tls.key}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "scaleclust.daskMounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if .Values.tls.enabled }}
- {name: tls, mountPath: /etc/scaleclust/tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "scaleclust.daskVolumes" -}}
- {name: tmp, emptyDir: {}}
{{- if .Values.tls.enabled }}
- name: tls
  secret: {secretName: {{ include "scaleclust.tlsSecret" . | quote }}, defaultMode: 288}
{{- end }}
{{- end }}

{{- define "scaleclust.dataEnv" -}}
{{- with .Values.storage.s3 }}
{{- with .region }}
- {name: AWS_REGION, value: {{ quote . }}}
{{- end }}
{{- with .endpoint }}
- {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
- {name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }}}
{{- end }}
{{- if .existingSecret }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ . }}
  valueFrom:
    secretKeyRef: {name: {{ quote $.Values.storage.s3.existingSecret }}, key: {{ . }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "scaleclust.dataMounts" -}}
{{- range $index, $volume := .Values.storage.volumes }}
- {name: data-{{ $index }}, mountPath: {{ quote .mountPath }}, readOnly: {{ .readOnly | default false }}}
{{- end }}
{{- end }}

{{- define "scaleclust.dataVolumes" -}}
{{- range $index, $volume := .Values.storage.volumes }}
- name: data-{{ $index }}
  persistentVolumeClaim: {claimName: {{ quote .claimName }}}
{{- end }}
{{- end }}

{{- define "scaleclust.tokenVolume" -}}
- name: token
  secret: {secretName: {{ include "scaleclust.tokenSecret" . | quote }}, defaultMode: 288}
{{- end }}

{{- define "scaleclust.hasWritableRoot" -}}
{{- range .Values.storage.roots }}{{ if not .readOnly }}true{{ end }}{{ end -}}
{{- end }}
