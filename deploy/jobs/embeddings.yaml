# Tonight's embeddings, under last night's cluster ids.
engine: forest
input: embeddings/{date}.parquet
key: embedding
ids: document_id
output: topics/{date}.zarr
previous: topics
parameters: {metric: cosine}
gates: {max_churn: 0.05, min_recall: 0.95}
