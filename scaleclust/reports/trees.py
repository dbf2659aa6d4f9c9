"""The top of a merge tree, as a dendrogram."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.pictures import MergeTree
from scaleclust.kernels.trees import subtree_sums
from scaleclust.reports.charts import Axis, Chart, Palette, colour_of
from scaleclust.reports.kernels import follow_larger

_BRANCHES = 40


def merge_tree_chart(tree: MergeTree, ids: Array, palette: Palette) -> Chart:
    """Show the merges whose smaller side is largest. `ids` has each row's cluster."""
    n_leaves, children = len(tree.children) + 1, tree.children
    sizes = subtree_sums(children, np.bincount(tree.leaf_of_row, minlength=n_leaves))
    id_of_leaf = np.empty(n_leaves, np.int32)
    id_of_leaf[tree.leaf_of_row] = ids
    lesser, is_shown = sizes[children].min(axis=1, initial=len(ids)), np.zeros(len(children), bool)
    count = min(_BRANCHES - 1, len(children))
    is_shown[np.argpartition(-lesser, count - 1)[:count] if count else []] = True
    heights = tree.heights[is_shown] if count else np.zeros(1)
    floor = heights.min() - 0.08 * (np.ptp(heights) or abs(heights.min()))
    across, up = Axis.across([0, count]), Axis.up([floor, heights.max()])
    chart = Chart(
        tree.title, f"The {count + 1} largest branches, coloured by the cluster at their core."
    )
    up.draw_upright(chart, tree.height_label)
    tips: list[int] = []

    def draw(item: int) -> tuple[float, float]:
        end = follow_larger(children, sizes, item, is_shown)
        if end < n_leaves:
            x, cluster = across(len(tips)), int(id_of_leaf[end])
            tooltip = f"{palette.name(cluster)}: a branch of {sizes[item]:,} rows"
            chart.draw("circle", "", tooltip, cx=x, cy=up(floor) + 5, r=5, fill=colour_of(cluster))
            if not tips or tips[-1] != cluster:
                turned = f"translate({x + 3:.1f},{up(floor) + 14:.1f}) rotate(-90)"
                chart.draw("text", palette.name(cluster)[:6], transform=turned, text_anchor="end")
            tips.append(cluster)
            return x, up(floor)
        left, right = (draw(int(child)) for child in children[end - n_leaves])
        y = min(up(tree.heights[end - n_leaves]), left[1], right[1])
        chart.line([left, (left[0], y), (right[0], y), right], stroke_width=1.2)
        return (left[0] + right[0]) / 2, y

    draw(len(sizes) - 1)
    return chart
