"""The preprocessing steps that a job may ask for."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from scaleclust.core.parameters import Parameters


@dataclass(kw_only=True, eq=False, repr=False)
class PreprocessingParameters(Parameters):
    normalize: bool = False
    """First scale each row to length 1."""
    standardize: bool = False
    """Then give each column mean 0 and variance 1. Without pca, sparse columns keep their mean."""
    pca: Annotated[int, Field(ge=1, le=2048)] | None = None
    """Then keep this many principal components."""
