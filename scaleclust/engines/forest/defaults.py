"""The forest's fitted constants. `python -m bench forest_ablation` varies each of them."""

SHARPNESS = 2.75
"""An edge as long as the bandwidth weighs exp(-SHARPNESS) of one with no length."""
TEMPERING = 16.0
"""In d dimensions, weights go as the bandwidth to the power -TEMPERING / d^2."""
PRIOR_REACH = 3.0
"""How far the prior goes towards coarse levels. See `Chance.lowest_resolution`."""
CONCENTRATION = 2.0
"""A level counts towards an estimate by (its support x their ARI^2) to this power."""
CLOUD_ENERGY = 0.8
"""Rows are one cluster unless some level has under this share of a cloud's energy."""
