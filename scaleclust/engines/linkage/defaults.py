"""Linkage's fitted constants. `python -m bench linkage_ablation` varies each of them."""

PERCOLATION = 0.8
"""In standard errors: how much denser than their first merge the lumps of an even density are."""
LARGE_LUMP = 2000
"""Lumps of more rows than this come to exceed that by half."""
LEAST_THRESHOLD = 0.5
"""However many dimensions there are, the prior starts at no lower a significance than this."""
APART_POWER = 4.0
"""A level weighs the share of pairs of rows that it holds apart, to this power."""
LOSS_POWER = 2.0
"""The loss is 1 - ARI^LOSS_POWER."""
