"""Weighted, undirected graphs in blocks of rows, for any engine."""
