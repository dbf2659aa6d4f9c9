"""A result for people: its summary, and pages with pictures."""
