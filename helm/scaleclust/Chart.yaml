apiVersion: v2
name: scaleclust
description: A clustering service on Dask and Zarr, with nightly jobs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
