"""The Gaussian mixture's parameters and results."""

from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError
from scaleclust.core.pictures import Curves, Picture
from scaleclust.core.shape import Shape
from scaleclust.engines.base import Engine, label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.mixture.models import models_named
from scaleclust.engines.sequel import Start
from scaleclust.neighbors.familiarity import Familiarity
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.forecast import Phase
from scaleclust.runtime.outputs import deliver

if TYPE_CHECKING:
    from scaleclust.engines.mixture.fitted import FittedMixture

_MOST_EAGER_BYTES = 2**27


def _known_models(names: str | list[str]) -> str | list[str]:
    models_named(names)
    return names


@dataclass(kw_only=True, eq=False, repr=False)
class GaussianMixture(Engine):
    """A mixture of Gaussians fitted by EM, in any of mclust's 14 covariance models.

    BIC chooses whatever is left open: the model, the number of clusters, or both.
    """

    engine_name: ClassVar[str] = "mixture"
    ruled_out_checks: ClassVar[dict[str, str]] = dict.fromkeys(
        ("check_estimator_sparse_array", "check_estimator_sparse_matrix"),
        "The check takes any estimator with predict_proba for a classifier.",
    )

    covariance_type: Annotated[str | list[str], AfterValidator(_known_models)] = "auto"
    """An mclust code such as VVV, a scikit-learn name such as full, several, or auto for all 14."""
    criterion: Literal["bic", "icl"] = "bic"
    """What chooses among the candidates. ICL also penalises clusters that overlap."""
    max_clusters: Annotated[int, Field(ge=1)] = 100
    """The most clusters to try when n_clusters is not given."""
    n_init: Annotated[int, Field(ge=1)] = 4
    """How many starts to try for each number of clusters."""
    max_iter: Annotated[int, Field(ge=1)] = 1000
    """The most EM iterations on all rows."""
    tol: Annotated[float, Field(ge=0)] = 1e-5
    """Stop when the mean log-likelihood has less than this left to gain. 0 runs all max_iter."""
    assignment: Literal["soft", "hard"] = "soft"
    """Share each row by its probabilities, or give it to one cluster (classification EM)."""
    noise: bool = False
    """Add a component that is uniform over the rows' bounding box. Its rows are labelled -1."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.0
    """A row whose best cluster has a lower probability is labelled -1."""
    regularization: Annotated[float, Field(ge=1e-14, le=1e-2)] = 1e-8
    """Added to each variance, in units of the column's squared local width."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        init_labels: Any = None,
        sample_weight: Any = None,
        ids: Any = None,
        previous: Any = None,
    ) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X
            The rows.
        y
            Ignored.
        init_labels
            A partition to start from, in place of all other starts. -1 leaves a row out of it.
        sample_weight
            How many times each row counts.
        ids
            An id for each row, or the name of a column or array of `X` that holds them.
        previous
            A fitted estimator, a result or a folder of results, whose cluster ids are kept.
        """
        return self._fit(
            X, init_labels=init_labels, sample_weight=sample_weight, ids=ids, previous=previous
        )

    def _cluster(self, runtime: Runtime, rows: Rows, **inputs: Any) -> Clustering:
        from scaleclust.engines.mixture.algorithm import fit_mixture

        return fit_mixture(runtime, rows, self, **inputs)

    def _continue(self, runtime: Runtime, rows: Rows, start: Start, **inputs: Any) -> Clustering:
        from scaleclust.engines.mixture.algorithm import continue_mixture

        return continue_mixture(runtime, rows, self, start, inputs["sample_weight"])

    def _phases(self, shape: Shape) -> list[Phase]:
        """Without `n_clusters`, this takes it that the search ends at about 20."""
        from scaleclust.engines.mixture.samples import pool_size

        n, d, count = shape.n_rows, shape.n_columns, self.n_clusters or 20
        pool = min(n, pool_size(shape, count))
        models = models_named(self.covariance_type)
        values = max(min(model.n_values(count, d), 2**20) for model in models)
        search = (len(models) > 1) * 2e-8 * pool * values**0.5 * (10 if self.n_clusters else 100)
        return [
            Phase(task=min(40e6, 80 * n * d), driver=20 * pool * d + 100 * values, seconds=search),
            Phase(
                (8 * n,),
                min(40e6, 80 * n * d),
                12 * pool * d + 8 * n,
                n * 8 * (1e-7 + 3e-11 * values),
                passes=8,
            ),
        ]

    def _pictures(self) -> list[Picture]:
        lines: dict[str, tuple[list[float], list[float]]] = {}
        for row in filter(itemgetter("bic"), self.bic_table_):
            counts, values = lines.setdefault(row["covariance_type"], ([], []))
            counts.append(row["n_clusters"])
            values.append(row["bic"])
        return [
            Curves(
                "BIC by covariance model", "clusters", "BIC", lines, (len(self.weights_), self.bic_)
            )
        ]

    def _predict(self, runtime: Runtime, rows: Rows, **inputs: Any) -> tuple[Any, Any]:
        from scaleclust.engines.mixture.fitted import label_rows

        stored = self._clustering.model.get("familiarity")
        arguments = (self._mixture, self._threshold, stored and Familiarity(*stored))
        with runtime.stage("label", rows.n_rows):
            return label_blocks(runtime, rows, label_rows, *arguments)

    def predict(self, X: Any) -> Any:
        """Return the most probable cluster of each row, or -1."""
        from scaleclust.engines.mixture.outputs import lazy_labels

        return self._apply(
            X, lambda _, rows: self._run.named(lazy_labels(rows, self._mixture, self._threshold))
        )

    def predict_proba(self, X: Any) -> Any:
        """Return each cluster's probability, as (rows, clusters). Any noise is one last column."""
        from scaleclust.engines.mixture.outputs import lazy_probabilities

        return self._apply(X, lambda _, rows: lazy_probabilities(rows, self._mixture))

    def score_samples(self, X: Any) -> Any:
        """Return the log-density of each row."""
        from scaleclust.engines.mixture.outputs import lazy_log_densities

        return self._apply(X, lambda _, rows: lazy_log_densities(rows, self._mixture))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-density of the rows."""
        return float(self.score_samples(X).mean())

    def sample(
        self, n_samples: int = 1, *, random_state: int | None = None, lazy: bool | None = None
    ) -> tuple[Any, Any]:
        """Draw rows and their clusters. They are Dask arrays if `lazy`: by default, over 128 MB."""
        from scaleclust.engines.mixture.outputs import lazy_sample

        seed = self._origin.seed if random_state is None else random_state
        for name, value, least in (("n_samples", n_samples, 1), ("random_state", seed, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise ParameterError(f"{name} is {value!r}; give a whole number from {least}.")
        rows, labels = lazy_sample(int(n_samples), self._mixture, int(seed))
        labels = self._run.named(labels)
        eager = rows.nbytes <= _MOST_EAGER_BYTES if lazy is None else not lazy
        with Runtime.start(self.engine_name) as runtime:
            return deliver(runtime, rows, in_memory=eager), deliver(
                runtime, labels, in_memory=eager
            )

    @property
    def _mixture(self) -> "FittedMixture":
        from scaleclust.engines.mixture.fitted import FittedMixture

        arrays, model = dict(self._clustering.arrays), self._clustering.model
        del arrays["objectives"]
        return FittedMixture(code=model["code"], noise_weight=model["noise_weight"], **arrays)

    @property
    def _threshold(self) -> float:
        return self._origin.parameters["min_confidence"]

    @property
    def covariance_type_(self) -> str:
        """The mclust code of the chosen model."""
        return self._clustering.model["code"]

    @property
    def weights_(self) -> Array:
        """(clusters,). With `noise_weight_` they add up to 1."""
        return self._clustering.arrays["weights"]

    @property
    def noise_weight_(self) -> float:
        return self._clustering.model["noise_weight"]

    @property
    def means_(self) -> Array:
        """(clusters, columns)"""
        return self._clustering.arrays["means"]

    @property
    def covariances_(self) -> Array:
        """(clusters, columns, columns), whatever the model."""
        return self._mixture.full_covariances()

    @property
    def log_likelihood_(self) -> float:
        """The total over the rows."""
        return self._clustering.diagnostics["log_likelihood"]

    @property
    def n_parameters_(self) -> int:
        return self._clustering.diagnostics["n_parameters"]

    @property
    def bic_(self) -> float:
        """2 log L - parameters x log n: higher is better."""
        return self._clustering.diagnostics["bic"]

    @property
    def icl_(self) -> float:
        """BIC plus twice the summed log-probability of each row's best cluster."""
        return self._clustering.diagnostics["icl"]

    @property
    def bic_table_(self) -> list[dict[str, Any]]:
        """A record for each model and count that was considered. `pandas.DataFrame` takes it."""
        return self._clustering.model["bic_table"]

    @property
    def n_iter_(self) -> int:
        """The EM iterations on all rows."""
        return self._clustering.diagnostics["n_iter"]

    @property
    def converged_(self) -> bool:
        return self._clustering.diagnostics["converged"]

    @property
    def objectives_(self) -> Array:
        """What EM raises, per row, at the start and after each iteration."""
        return self._clustering.arrays["objectives"]
