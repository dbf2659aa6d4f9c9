storage:
  roots:
    - {name: team, path: s3://team/clustering}
    - {name: lake, path: s3://team/lake, readOnly: true}
  scratch: s3://team/scratch
  s3: {existingSecret: s3-keys, region: us-east-1, endpoint: "http://127.0.0.1:15000"}
workers:
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {cpu: 1, memory: 2Gi}
nightly:
  - name: embeddings
    schedule: "30 2 * * *"
    timeZone: Europe/Paris
    job:
      engine: forest
      input: lake:embeddings.zarr
      output: runs/{date}.zarr
      previous: runs
      parameters: {metric: cosine}
      gates: {max_churn: 0.05}
