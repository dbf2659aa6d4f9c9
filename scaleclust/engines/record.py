"""What is kept of a run beside the engine's answer: ids, preprocessing, survey and lineage."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, matrix_arrays, stored_matrix
from scaleclust.lineage.succession import Lineage
from scaleclust.preprocessing.transform import Transform
from scaleclust.quality.survey import Probe, Shapes, Survey
from scaleclust.runtime.outputs import BlockArray, gathered


@dataclass(frozen=True, kw_only=True)
class Record:
    lineage: Lineage
    transform: Transform = field(default_factory=Transform)
    ids: Array | BlockArray | None = None
    survey: Survey | None = None
    exemplars: Array | None = None
    """(labels, 3) row numbers, padded with -1."""
    quality: dict[str, Any] = field(default_factory=dict)
    """Filled in when it is first asked for."""
    failed_gates: list[str] = field(default_factory=list)
    is_cut: bool = False

    def row_arrays(self) -> dict[str, Any]:
        named = {
            "ids": self.ids,
            "row_hashes": self.survey and self.survey.hashes,
            "is_founder": self.lineage.is_founder,
            "dissent": self.lineage.dissent,
        }
        return {name: values for name, values in named.items() if values is not None}

    def arrays(self) -> dict[str, Array]:
        lineage = self.lineage
        arrays = {"label_ids": lineage.label_ids} | self.transform.arrays()
        if len(lineage.probe.scale):
            arrays["founded_scale"] = lineage.probe.scale
        if lineage.founded:
            arrays |= {f"founded_{name}": part for name, part in lineage.founded._asdict().items()}
        if self.survey:
            arrays["sample_numbers"] = self.survey.sample_numbers
        if self.survey and self.survey.sample_rows is not None:
            arrays |= matrix_arrays("sample", self.survey.sample_rows)
        if self.exemplars is not None:
            arrays["exemplar_rows"] = self.exemplars
            if self.ids is not None:
                arrays["exemplar_ids"] = gathered(self.ids)[self.exemplars]
        return arrays

    def attributes(self) -> dict[str, Any]:
        lineage = self.lineage
        return {
            "preprocessing": self.transform.steps,
            "highest_cluster_id": lineage.highest_id,
            "series": {"name": lineage.series, "normalized": lineage.probe.normalizes},
            "changes": lineage.changes,
            "quality": self.quality,
            "failed_gates": self.failed_gates,
            "is_cut": self.is_cut,
        }

    @classmethod
    def restore(cls, attributes: dict[str, Any], arrays: dict[str, Any]) -> "Record":
        """`arrays` holds what `row_arrays` and `arrays` gave."""
        names, survey = [f"founded_{name}" for name in Shapes._fields], None
        if "row_hashes" in arrays:
            sample = stored_matrix("sample", arrays, attributes["n_columns"])
            survey = Survey(arrays["row_hashes"], arrays["sample_numbers"], sample)
        series = attributes["series"]
        lineage = Lineage(
            series=series["name"],
            label_ids=arrays["label_ids"],
            highest_id=attributes["highest_cluster_id"],
            probe=Probe(series["normalized"], arrays.get("founded_scale", np.empty(0))),
            founded=Shapes(*(arrays[name] for name in names)) if names[0] in arrays else None,
            is_founder=arrays.get("is_founder"),
            dissent=arrays.get("dissent"),
            changes=attributes["changes"],
        )
        return cls(
            lineage=lineage,
            transform=Transform.restore(attributes["preprocessing"], arrays),
            ids=arrays.get("ids"),
            survey=survey,
            exemplars=arrays.get("exemplar_rows"),
            quality=dict(attributes["quality"]),
            failed_gates=attributes["failed_gates"],
            is_cut=attributes["is_cut"],
        )
