{{- range .Values.nightly }}
{{- $name := printf "%s-%s" (include "scaleclust.name" $) .name }}
{{- if not (or .staleAfterHours (regexMatch `( \* \* \*|@daily|@midnight)$` .schedule)) }}
{{- fail (printf "%s does not run every day, so it needs staleAfterHours." .name) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-job
  labels: {{- include "scaleclust.labels" $ | nindent 4 }}
data:
  job.yaml: {{ toYaml .job | quote }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  labels: {{- include "scaleclust.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote .schedule }}
  timeZone: {{ .timeZone | default "UTC" | quote }}
  suspend: {{ .suspend | default false }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      # The service retries the job itself. A new pod after midnight would submit the next day's.
      backoffLimit: 0
      activeDeadlineSeconds: {{ mul 3600 (.deadlineHours | default 6) }}
      template:
        metadata:
          labels: {{- include "scaleclust.component" (list $ "nightly") | nindent 12 }}
        spec:
          {{- include "scaleclust.pod" (list $ $.Values.api) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: submit
              {{- include "scaleclust.container" $ | nindent 14 }}
              command: [scaleclust, submit]
              args:
                - /etc/scaleclust/job/job.yaml
                - --wait
                # With the date, this makes the idempotency key, so firing twice queues one job.
                - --schedule={{ .name }}
                - {{ printf "--time-zone=%s" (.timeZone | default "UTC") | quote }}
                - --url=http://{{ include "scaleclust.name" $ }}-api:8780
                - --token-file=/etc/scaleclust/token/token
                - --patience=1800
              resources:
                requests: {cpu: 50m, memory: 256Mi}
                limits: {memory: 512Mi}
              volumeMounts:
                - {name: job, mountPath: /etc/scaleclust/job, readOnly: true}
                - {name: token, mountPath: /etc/scaleclust/token, readOnly: true}
          volumes:
            - name: job
              configMap: {name: {{ $name }}-job}
            {{- include "scaleclust.tokenVolume" $ | nindent 12 }}
{{- end }}
