"""The user's class values, and the codes 0 to K-1 that stand for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.storage.columns import is_labelled

_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Classes:
    values: Array
    """In rising order."""

    @property
    def are_ids(self) -> bool:
        """Whether the values themselves fit a result's int32 labels. If not, those hold codes."""
        values = self.values
        return values.dtype.kind in "iu" and _INT32.min <= values[0] <= values[-1] <= _INT32.max

    @property
    def ids(self) -> Array:
        """The label that a result holds for each class."""
        return (self.values if self.are_ids else np.arange(len(self.values))).astype(np.int32)

    def model(self) -> dict[str, Any]:
        values = self.values.tolist()
        return {"classes": values} | ({} if self.are_ids else {"label_values": values})

    def stored(self, codes: Array) -> Array:
        """Return the labels that a result holds for these codes. -1 stays."""
        return np.append(self.ids, np.int32(-1))[codes]

    def shown(self, stored: Any) -> Any:
        """Return the user's values for stored labels, which may be a lazy array."""
        if self.are_ids:
            return stored
        dtype = np.int64 if self.values.dtype == np.int64 else object
        lookup = np.array([*self.values.tolist(), -1], dtype)
        if isinstance(stored, np.ndarray):
            return lookup[stored] if (stored < 0).any() else self.values[stored]
        return stored.map_blocks(lookup.take, meta=lookup[:0])

    def mistakes(self, codes: Array, truth: Array) -> tuple[Array, Array]:
        """Return which rows have a true class, and which of those the codes get wrong."""
        classes, true_codes = encode(truth)
        code_of = {value: code for code, value in enumerate(self.values.tolist())}
        translated = np.array([code_of.get(value, -1) for value in classes.values.tolist()])
        scored = true_codes >= 0
        return scored, translated[true_codes[scored]] != codes[scored]


def encode(labels: Array) -> tuple[Classes, Array]:
    """Return the classes, and each row's code or -1."""
    given = is_labelled(labels)
    if not given.any():
        raise InputError("Every label is -1. Label some rows, or give no labels to cluster by EM.")
    values = labels[given]
    if values.dtype.kind in "OST":
        items = [item.decode() if isinstance(item, bytes) else item for item in values.tolist()]
        if len({isinstance(item, str) for item in items}) > 1:
            raise InputError("The labels mix text and numbers. Use one kind, and -1 for no label.")
        values = np.array(items)
    if values.dtype.kind == "f" and (abs(values) < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    if values.dtype.kind not in "iubU":
        raise InputError(
            f"Unknown label type: the labels are {values.dtype} values such as {values[0]}. "
            "Give integers or text, and -1 for a row with no label."
        )
    classes, codes = np.unique(values), np.full(len(labels), -1, np.int32)
    codes[given] = np.searchsorted(classes, values)
    return Classes(classes), codes
