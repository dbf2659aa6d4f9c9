"""Run this module to draw the pictures of docs/local-structure.md."""

from pathlib import Path

import numpy as np

import scaleclust as sc
from bench.harness import agreement
from bench.suites.local_structure import FRESH_SEEDS, SMALL, TRAINING_SEED
from bench.textures import hide_labels

_FOLDER = Path(__file__).parents[2] / "docs" / "images"
_COLOURS = np.array(["#d55e00", "#0072b2", "#b0b0b0"])


def _panels(kind: str, X: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    taught = sc.LocalStructure().fit(*SMALL[kind](seed=TRAINING_SEED)).predict(X)
    few = sc.LocalStructure().fit(X, hide_labels(y, 20, FRESH_SEEDS[0])).labels_
    found = sc.LocalStructure().fit(X).labels_
    commonest = np.array([np.bincount(y[found == label]).argmax() for label in np.unique(found)])
    return {
        "Truth": y,
        f"From an example: {np.mean(taught == y):.3f}": taught,
        f"20 labels a class: {np.mean(few == y):.3f}": few,
        f"No labels: ARI {agreement(y, found):.2f}": commonest[found],
    }


def draw(kind: str) -> None:
    from matplotlib.figure import Figure

    X, y = SMALL[kind](seed=FRESH_SEEDS[0])
    shown = ((10 if kind == "manifolds" else 70) > X).all(axis=1)
    panels = {title: _COLOURS[labels[shown]] for title, labels in _panels(kind, X, y).items()}
    figure = Figure(figsize=(14, 3.1), layout="constrained")
    for index, (title, colours) in enumerate(({"Input": "black"} | panels).items(), 1):
        axes = figure.add_subplot(1, 5, index, projection="3d" if kind == "manifolds" else None)
        axes.scatter(*X[shown].T, c=colours, s=3.5, linewidths=0, alpha=1)
        axes.set_title(title)
        axes.set_axis_off()
    _FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(_FOLDER / f"local-structure-{kind}.png", dpi=75)


if __name__ == "__main__":
    for name in SMALL:
        draw(name)
