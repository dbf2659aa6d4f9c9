image:
  # Build deploy/Dockerfile, and push it to where the cluster can pull it.
  repository: scaleclust
  tag: ""  # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

storage:
  # Where jobs may read and write: {name, path, readOnly}. A path is an s3:// prefix, or lies on one
  # of the volumes. The first writable root is the default.
  roots: []
  # For checkpoints and what does not fit in memory: an s3:// prefix, or a folder on a volume.
  scratch: ""
  # ReadWriteMany claims to mount in the API and the workers: {claimName, mountPath, readOnly}.
  volumes: []
  s3:
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""
    region: ""
    endpoint: ""

api:
  # A Secret with the key `token`. By default one is generated, and kept across upgrades.
  existingSecret: ""
  concurrency: 1
  queueLimit: 1000
  attempts: 6
  # Each job's driver runs here. `scaleclust run JOB.yaml --plan` says what it needs.
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  # The job database. It needs a block volume: SQLite is not safe on a network file system.
  state:
    size: 2Gi
    storageClass: ""
    existingClaim: ""
  nodeSelector: {}
  tolerations: []

scheduler:
  # The address of a Dask cluster that is run elsewhere. No scheduler or worker is then installed.
  external: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

workers:
  replicas: 2
  # Threads and memory follow these limits. Give 1 Gi or more for each CPU.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    targetCPU: 60
  nodeSelector: {}
  tolerations: []

tls:
  # Whoever reaches a Dask port without it can run code there.
  enabled: true
  # A Secret with ca.crt, tls.crt and tls.key. By default one is generated, and kept across upgrades.
  existingSecret: ""

networkPolicy:
  enabled: true
  # Each is a list of NetworkPolicy peers, beyond this release's own pods.
  apiClients:
    - podSelector: {}
  ingressController:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress-nginx}
  daskClients: []
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# These need the Prometheus Operator, and the dashboard needs Grafana's sidecar.
monitoring:
  serviceMonitor: false
  podMonitor: false
  prometheusRule: false
  dashboard: false
  labels: {}

# Each is {name, schedule, timeZone, deadlineHours, staleAfterHours, suspend, job}.
nightly: []

serviceAccount:
  annotations: {}
extraEnv: []
