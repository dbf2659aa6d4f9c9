"""The contextual stochastic block model: a graph and its node features, clustered together."""
