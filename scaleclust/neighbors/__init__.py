"""The distributed k-nearest-neighbour graph."""
