"""Walking a merge tree of millions of leaves."""

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel


@kernel
def follow_larger(children: Array, sizes: Array, item: int, is_shown: Array) -> int:
    """Go down by the larger child, to a merge that is shown or else to a leaf."""
    n_leaves = len(children) + 1
    while item >= n_leaves and not is_shown[item - n_leaves]:
        left, right = children[item - n_leaves]
        item = left if sizes[left] >= sizes[right] else right
    return item
