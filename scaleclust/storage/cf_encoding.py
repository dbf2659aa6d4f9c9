"""Packed and masked values, as xarray writes them under the CF conventions."""

import base64
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array


class Encoding(NamedTuple):
    """A value is `stored * scale + offset`, or is missing."""

    scale: float
    offset: float
    missing: list[Any]
    is_unsigned: bool
    """Whether signed integers stand for unsigned ones."""

    @classmethod
    def of(cls, array: Any) -> "Encoding":
        attributes = dict(array.attrs) if array.dtype.kind in "iuf" else {}
        missing = [attributes.get("_FillValue"), *np.ravel(attributes.get("missing_value", ()))]
        # In Zarr format 2, xarray keeps _FillValue as the array's own fill value.
        if "_ARRAY_DIMENSIONS" in attributes:
            missing.append(array.metadata.fill_value)
        numbers = [_number(value) for value in missing if value is not None]
        return cls(
            scale=float(np.ravel(attributes.get("scale_factor", 1))[0]),
            offset=float(np.ravel(attributes.get("add_offset", 0))[0]),
            missing=[number for number in numbers if number == number],
            is_unsigned=str(attributes.get("_Unsigned")).lower() == "true"
            and array.dtype.kind == "i",
        )

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def decoded(self, stored: Array) -> Array:
        """Return the values, with NaN for missing ones. Plain integers stay integers."""
        values = stored.astype(f"u{stored.itemsize}") if self.is_unsigned else stored
        if self.is_packed:
            values = values * np.float64(self.scale) + self.offset
        for marker in self.missing:
            if (is_missing := stored == marker).any():
                values = np.where(is_missing, np.nan, values)
        return values


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value.item() if isinstance(value, np.generic) else value
    try:
        return float(value)
    except ValueError:
        # In Zarr format 3, xarray writes a float as its eight bytes in base 64.
        return np.frombuffer(base64.b64decode(value), "<f8").item()
