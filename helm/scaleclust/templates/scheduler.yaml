{{- if not .Values.scheduler.external }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "scaleclust.name" . }}-scheduler
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "scaleclust.component" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "scaleclust.component" (list . "scheduler") | nindent 8 }}
    spec:
      {{- include "scaleclust.pod" (list . .Values.scheduler) | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "scaleclust.container" . | nindent 10 }}
          command: [dask, scheduler]
          args:
            - --host=0.0.0.0
            - --port=8786
            - --protocol={{ include "scaleclust.protocol" . }}
            - --dashboard-address=0.0.0.0:8787
            - --no-dashboard
          env: {{- include "scaleclust.daskEnv" . | nindent 12 }}
          ports:
            - {name: dask, containerPort: 8786}
            - {name: metrics, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts: {{- include "scaleclust.daskMounts" . | nindent 12 }}
      volumes: {{- include "scaleclust.daskVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "scaleclust.name" . }}-scheduler
  labels: {{- include "scaleclust.component" (list . "scheduler") | nindent 4 }}
spec:
  selector: {{- include "scaleclust.component" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
{{- end }}
