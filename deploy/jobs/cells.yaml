# Sparse counts in AnnData. The cells' names become the ids.
engine: linkage
input: cells.zarr
key: X
truth: obs/cell_type
output: runs/cells.zarr
parameters: {normalize: true, standardize: true, pca: 50, assign_noise: true}
