"""From one run to the next: which rows and clusters are the same, and what has changed."""
