{{- $name := include "scaleclust.name" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-api
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
spec:
  # The job database has one owner.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "scaleclust.component" (list . "api") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "scaleclust.component" (list . "api") | nindent 8 }}
    spec:
      {{- include "scaleclust.pod" (list . .Values.api) | nindent 6 }}
      initContainers: {{- include "scaleclust.copyCompiled" (list . .Values.api) | nindent 8 }}
      containers:
        - name: api
          {{- include "scaleclust.container" . | nindent 10 }}
          command: [scaleclust, serve]
          args:
            - --host=0.0.0.0
            - --port=8780
            - --token-file=/etc/scaleclust/token/token
            - --state=/var/lib/scaleclust/state
            - {{ printf "--scheduler=%s" (include "scaleclust.schedulerAddress" .) | quote }}
            - --concurrency={{ .Values.api.concurrency | int }}
            - --queue-limit={{ .Values.api.queueLimit | int }}
            - --attempts={{ .Values.api.attempts | int }}
            {{- range .Values.storage.roots }}
            - {{ printf "--%s=%s=%s" (ternary "read-root" "root" (.readOnly | default false)) .name .path | quote }}
            {{- end }}
            {{- if not (include "scaleclust.hasWritableRoot" .) }}
            - --root=local=/var/lib/scaleclust
            {{- end }}
            {{- with .Values.storage.scratch }}
            - {{ printf "--scratch=%s" . | quote }}
            {{- end }}
            {{- range .Values.nightly }}
            {{- if not .suspend }}
            - --expect={{ .name }}={{ .staleAfterHours | default (add 24 (.deadlineHours | default 6)) | int }}
            {{- end }}
            {{- end }}
          env:
            {{- include "scaleclust.daskEnv" . | nindent 12 }}
            {{- include "scaleclust.dataEnv" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8780}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.api.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/scaleclust}
            - {name: token, mountPath: /etc/scaleclust/token, readOnly: true}
            {{- include "scaleclust.daskMounts" . | nindent 12 }}
            {{- include "scaleclust.dataMounts" . | nindent 12 }}
      volumes:
        - name: state
          persistentVolumeClaim:
            claimName: {{ .Values.api.state.existingClaim | default (printf "%s-state" $name) | quote }}
        {{- include "scaleclust.tokenVolume" . | nindent 8 }}
        {{- include "scaleclust.daskVolumes" . | nindent 8 }}
        {{- include "scaleclust.dataVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-api
  labels: {{- include "scaleclust.component" (list . "api") | nindent 4 }}
spec:
  selector: {{- include "scaleclust.component" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: 8780, targetPort: http}
{{- if not .Values.api.state.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-state
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.api.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.api.state.size }}}
{{- end }}
