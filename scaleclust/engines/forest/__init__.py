"""The Bayesian spanning forest of Duan and Roy, on the neighbour graph."""
