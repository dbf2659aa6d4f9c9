"""Local-structure belief propagation: learn what a class looks like, then find it."""
