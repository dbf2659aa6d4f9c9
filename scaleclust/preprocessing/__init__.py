"""Normalising, standardising and PCA, as part of a job."""
