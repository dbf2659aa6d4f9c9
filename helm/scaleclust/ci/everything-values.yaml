image: {repository: team/scaleclust, tag: "1", pullSecrets: [{name: pull}]}
storage:
  roots: [{name: shared, path: /mnt/shared/clustering}]
  scratch: /mnt/shared/scratch
  volumes:
    - {claimName: shared, mountPath: /mnt/shared}
    - {claimName: lake, mountPath: /mnt/lake, readOnly: true}
api:
  queueLimit: 1000000
  state: {storageClass: fast}
workers:
  autoscaling: {enabled: true}
  nodeSelector: {pool: spot}
  tolerations: [{key: spot, operator: Exists}]
networkPolicy:
  daskClients: [{podSelector: {matchLabels: {app: notebook}}}]
ingress: {enabled: true, className: public, host: clusters.example.com, tlsSecret: clusters}
monitoring:
  {serviceMonitor: true, podMonitor: true, prometheusRule: true, dashboard: true, labels: {release: monitoring}}
serviceAccount:
  annotations: {example.com/role: clustering}
extraEnv: [{name: AWS_REGION, value: eu-west-1}]
nightly:
  - name: a-name-as-long-as-may-be
    schedule: "0 3 * * 1"
    staleAfterHours: 180
    deadlineHours: 10
    job: {engine: csbm, input: null, graph: follows.zarr, output: "follows/{date}", parameters: {n_clusters: 1000000}}
