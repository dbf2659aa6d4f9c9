# A graph with no features.
engine: csbm
input: null
graph: follows.zarr
output: runs/communities.zarr
parameters: {n_clusters: 20}
