"""Limits on a result's quality, which a nightly job must stay within."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)] | None
Score = Annotated[float, Field(ge=-1, le=1)] | None
Count = Annotated[int, Field(ge=0)] | None


@dataclass(frozen=True, kw_only=True)
class Gates:
    __pydantic_config__ = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    max_churn: Share = None
    """The greatest share of the rows shared with the previous run that may change cluster id."""
    min_recall: Share = None
    """The least recall of an approximate neighbour graph."""
    min_silhouette: Score = None
    """The least sampled silhouette."""
    max_largest_share: Share = None
    """The greatest share of the rows in one cluster."""
    max_noise_share: Share = None
    """The greatest share of the rows that are noise."""
    min_clusters: Count = None
    """The fewest clusters."""
    max_clusters: Count = None
    """The most clusters."""
    min_ari: Score = None
    """The least adjusted Rand index against the truth."""
    min_nmi: Share = None
    """The least normalised mutual information against the truth."""

    @property
    def needs_truth(self) -> bool:
        return self.min_ari is not None or self.min_nmi is not None

    def failures(self, quality: dict[str, Any]) -> list[str]:
        """A measure that does not apply is absent, and passes. One that is None fails."""
        failed = []
        for gate, limit in asdict(self).items():
            side, _, measure = gate.partition("_")
            if limit is None or measure not in quality:
                continue
            if (value := quality[measure]) is None:
                failed.append(f"{measure} cannot be measured, and {gate} is {limit:g}")
            elif value < limit if side == "min" else value > limit:
                failed.append(f"{measure} is {value:.4g}, and {gate} is {limit:g}")
        return failed
