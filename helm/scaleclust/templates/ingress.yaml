{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "scaleclust.name" $ }}
  labels: {{- include "scaleclust.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Requests carry the token. With no secret, the controller uses its default certificate.
  tls:
    - hosts: [{{ required "An Ingress needs ingress.host." .host | quote }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        # /metrics needs no token, and so stays inside the cluster.
        paths:
          {{- range $path, $type := dict "/" "Exact" "/v1" "Prefix" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service:
                name: {{ include "scaleclust.name" $ }}-api
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
