"""The 14 covariance models of mclust.

A covariance is volume x orientation x shape x orientation'. A model's three letters say whether
the volume, the shape and the orientation are Equal across clusters, Variable, or the Identity.
"""

from typing import NamedTuple

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
ALIASES = {"spherical": "VII", "diag": "VVI", "tied": "EEE", "full": "VVV"}


class Model(NamedTuple):
    volume: str
    shape: str
    orientation: str

    @property
    def code(self) -> str:
        return "".join(self)

    @property
    def is_diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def is_proportional(self) -> bool:
        """Whether all covariances are multiples of one full matrix."""
        return self.shape == self.orientation == "E"

    @property
    def can_flatten_alone(self) -> bool:
        """Whether one component can turn flat along any direction in which its rows are."""
        return self.shape == "V" and not self.is_diagonal

    def n_parameters(self, n_clusters: int, n_columns: int) -> int:
        """Count the free weights, means and covariance parameters."""
        copies = {"I": 0, "E": 1, "V": n_clusters}
        covariances = (
            copies[self.volume]
            + copies[self.shape] * (n_columns - 1)
            + copies[self.orientation] * n_columns * (n_columns - 1) // 2
        )
        return n_clusters - 1 + n_clusters * n_columns + covariances

    def rows_per_component(self, n_columns: int) -> int:
        """Return how many rows a component needs for its own part of the covariance not to be 0."""
        if self.can_flatten_alone:
            return n_columns + 1
        return 2 if "V" in (self.volume, self.shape) else 0

    def rows_needed(self, n_clusters: int, n_columns: int) -> int:
        """Return how many distinct rows it takes to determine the covariances."""
        if self.orientation == "V" or self.can_flatten_alone:
            return n_clusters * (n_columns + 1)
        pooled = n_clusters + (1 if self.is_diagonal else n_columns)
        return max(pooled, 2 * n_clusters) if "V" in self else pooled

    def n_values(self, n_clusters: int, n_columns: int) -> int:
        """Return how many numbers hold the covariances."""
        return n_clusters * n_columns * (1 if self.is_diagonal else n_columns)


def models_named(names: str | list[str]) -> list[Model]:
    """Return the models that `covariance_type` stands for, simplest first."""
    wanted = set()
    for name in [names] if isinstance(names, str) else names:
        code = ALIASES.get(name, name.upper())
        if code not in (*CODES, "AUTO"):
            choices = ", ".join(("auto", *CODES, *ALIASES))
            raise ValueError(f"covariance_type is {name!r}; choose from {choices}")
        wanted.update(CODES if code == "AUTO" else [code])
    if not wanted:
        raise ValueError("covariance_type is an empty list; name a model, or give 'auto'")
    return [Model(*code) for code in CODES if code in wanted]
