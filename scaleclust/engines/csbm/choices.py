"""The values of the estimator's options, apart from the code that acts on them."""

from typing import Literal

Method = Literal["soft", "ir-ls", "sir-ls", "ir-lss"]
Init = Literal["auto", "features", "propagated", "spectral", "joint", "random"]
FeatureKind = Literal["auto", "numeric", "text"]
