"""A job: what to compute, and the one path by which it runs."""
