"""Gaussian mixtures by EM, with the covariance model and the cluster count chosen by BIC."""
