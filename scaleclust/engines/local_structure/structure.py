"""A learnt model of local structure, and the table of likelihoods that inference reads."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.kernels import LANES, TABLE_UNIT, softmax
from scaleclust.engines.local_structure.propagation import Schedule
from scaleclust.engines.local_structure.shape_kernels import Densities, likelihood_table

MISMATCH = 0.4
"""The usual weight of a member that disagrees with its neighbourhood."""
_BIAS_PENALTY = 1.0


class Calibration(NamedTuple):
    """Corrects beliefs, which count the evidence of overlapping neighbourhoods many times."""

    power: float
    bias: Array

    @classmethod
    def none(cls, n_classes: int) -> "Calibration":
        return cls(1.0, np.zeros(n_classes, np.float32))

    @classmethod
    def fit(cls, beliefs: Array, labels: Array, *, with_bias: bool) -> "Calibration":
        """Maximise the likelihood of the labels, drawn slightly towards no correction."""
        from scipy.optimize import minimize

        logs, every = np.log(beliefs), np.arange(len(labels))

        def loss(values: Array) -> tuple[float, Array]:
            power, bias = np.exp(values[0]), values[1:] * with_bias
            errors = softmax((power * logs + bias).astype(np.float32)).astype(np.float64)
            total = -np.log(errors[every, labels]).sum() + _BIAS_PENALTY * (values @ values) / 2
            errors[every, labels] -= 1
            slopes = np.append(power * (errors * logs).sum(), errors.sum(axis=0) * with_bias)
            return total / len(labels), (slopes + _BIAS_PENALTY * values) / len(labels)

        start = np.zeros(1 + beliefs.shape[1])
        bounds = [(-4, 2)] + [(None, None)] * beliefs.shape[1]
        best = minimize(loss, start, jac=True, bounds=bounds, tol=1e-6).x
        return cls(float(np.exp(best[0])), best[1:].astype(np.float32))

    def __call__(self, beliefs: Array) -> Array:
        return softmax(np.float32(self.power) * np.log(beliefs) + self.bias)


class Structure(NamedTuple):
    descriptor: Descriptor
    likelihood: Densities
    gains: Array
    """float32, (classes,): scales each class's purity against the others and the null state."""
    weight: float
    """The power to which the likelihood is raised."""
    mismatch: float = MISMATCH

    def adjust(self, schedule: Schedule) -> Schedule:
        return schedule._replace(coupling=schedule.coupling._replace(mismatch=self.mismatch))

    def table(self, squared: Array, unit: float) -> Array:
        """Return the weight of every state of the neighbourhoods with these squared distances."""
        advance(edges=squared.size)
        geometry = self.descriptor.geometry
        return likelihood_table(squared, geometry, unit, self.likelihood, self.gains, self.weight)

    def arrays(self) -> dict[str, Array]:
        parts = self.likelihood._asdict() | {"gains": self.gains}
        return {f"structure_{name}": values for name, values in parts.items()}

    def model(self) -> dict[str, Any]:
        descriptor = self.descriptor._asdict()
        return {"descriptor": descriptor, "weight": self.weight, "mismatch": self.mismatch}

    @classmethod
    def restore(cls, arrays: dict[str, Array], model: dict[str, Any]) -> "Structure":
        likelihood = Densities(*(arrays[f"structure_{name}"] for name in Densities._fields))
        descriptor, gains = Descriptor(**model["descriptor"]), arrays["structure_gains"]
        return cls(descriptor, likelihood, gains, model["weight"], model["mismatch"])


def flat_table(descriptor: Descriptor, n_classes: int) -> Array:
    """Return the table of a weight of 0: neighbourhoods ask only that their members agree."""
    return np.full((1, n_classes, len(descriptor.left_out), LANES), TABLE_UNIT, np.uint16)
