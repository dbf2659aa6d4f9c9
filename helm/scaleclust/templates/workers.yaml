{{- if not .Values.scheduler.external }}
{{- $name := printf "%s-worker" (include "scaleclust.name" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "scaleclust.labels" . | nindent 4 }}
spec:
  {{- if not .Values.workers.autoscaling.enabled }}
  replicas: {{ .Values.workers.replicas | int }}
  {{- end }}
  selector:
    matchLabels: {{- include "scaleclust.component" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "scaleclust.component" (list . "worker") | nindent 8 }}
    spec:
      {{- include "scaleclust.pod" (list . .Values.workers) | nindent 6 }}
      initContainers: {{- include "scaleclust.copyCompiled" (list . .Values.workers) | nindent 8 }}
      containers:
        - name: worker
          {{- include "scaleclust.container" . | nindent 10 }}
          command: [dask, worker]
          args:
            - {{ include "scaleclust.schedulerAddress" . | quote }}
            - --host=$(POD_IP)
            - --protocol={{ include "scaleclust.protocol" . }}
            - --worker-port=8788
            - --nanny-port=8789
            - --dashboard-address=$(POD_IP):8790
            - --no-dashboard
            - --nthreads=$(CPU_LIMIT)
            - --memory-limit=$(MEMORY_LIMIT)
            - --local-directory=/tmp
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: CPU_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
            # Under Dask's own threshold, glibc maps and unmaps every array of over 128 kB.
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "16777216"}
            {{- include "scaleclust.daskEnv" . | nindent 12 }}
            {{- include "scaleclust.dataEnv" . | nindent 12 }}
          ports:
            - {name: dask, containerPort: 8788}
            - {name: nanny, containerPort: 8789}
            - {name: metrics, containerPort: 8790}
          # A task that holds the GIL stalls a worker's HTTP server, so only the start is probed.
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          resources: {{ toJson .Values.workers.resources }}
          volumeMounts:
            {{- include "scaleclust.daskMounts" . | nindent 12 }}
            {{- include "scaleclust.dataMounts" . | nindent 12 }}
      volumes:
        {{- include "scaleclust.daskVolumes" . | nindent 8 }}
        {{- include "scaleclust.dataVolumes" . | nindent 8 }}
{{- with .Values.workers.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "scaleclust.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .minReplicas | int }}
  maxReplicas: {{ .maxReplicas | int }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPU | int }}}
  behavior:
    # A worker that leaves takes its blocks with it, so wait out the quiet stages of a job.
    scaleDown: {stabilizationWindowSeconds: 1800}
{{- end }}
{{- end }}
{{- end }}
