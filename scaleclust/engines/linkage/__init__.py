"""Robust single linkage: the density cluster tree of Chaudhuri and Dasgupta."""
