"""Value types, events and errors, on NumPy and the standard library alone."""
