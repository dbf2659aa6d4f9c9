"""All that is known of one fit, and its stored form."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.engines.clustering import Clustering, Origin
from scaleclust.engines.record import Record
from scaleclust.lineage.changes import Clusters
from scaleclust.lineage.matching import Identities
from scaleclust.lineage.succession import Lineage
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.reference import has_reference_rows, without_reference_rows
from scaleclust.quality.agreement import Overlaps
from scaleclust.quality.gates import Gates
from scaleclust.quality.silhouette import silhouette
from scaleclust.quality.survey import Probe, most_confident
from scaleclust.reports.summary import summary_of
from scaleclust.runtime import Runtime
from scaleclust.runtime.outputs import BlockArray, gathered, values_at
from scaleclust.runtime.saving import save_result, stored_blocks, stored_values
from scaleclust.storage import scratch
from scaleclust.storage.columns import TEXT, is_labelled, read_labels
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import restrictions_of
from scaleclust.storage.results import StoredResult

_READ_AT_ONCE_ROWS = 2**18
_FOR_LATER_RUNS = ("ids", "row_hashes", "is_founder", "dissent")


class Run(NamedTuple):
    clustering: Clustering
    origin: Origin
    record: Record

    def named(self, labels: Any) -> Any:
        """Return the cluster ids of the engine's labels."""
        ids = self.record.lineage.label_ids
        if (ids == np.arange(len(ids))).all():
            return labels
        if isinstance(labels, BlockArray):
            return replace(labels, blocks=labels.blocks.apply(np.append(ids, np.int32(-1)).take))
        return self.record.lineage.named(labels)

    def clusters(self) -> Clusters:
        clustering = self.clustering
        return Clusters(
            gathered(clustering.labels), clustering.cluster_ids, clustering.cluster_sizes
        )

    def identities(self) -> Identities:
        ids, survey = self.record.ids, self.record.survey
        return Identities(
            len(self.clustering.labels),
            None if ids is None else gathered(ids),
            (lambda: gathered(survey.hashes)) if survey else None,
            self.clustering.is_pointwise,
        )

    def with_other_clusters(self, clustering: Clustering, origin: Origin) -> "Run":
        """The same rows, cut anew, start a series of their own."""
        lineage = first_lineage(clustering, origin, self.record.lineage.probe)
        kept = self.record
        record = Record(
            lineage=lineage, transform=kept.transform, ids=kept.ids, survey=kept.survey, is_cut=True
        )
        return Run(clustering, origin, record)

    def without_rows(self) -> "Run":
        """Leave out every copy of an input row, once the quality has been measured on them."""
        survey = self.record.survey
        record = replace(
            self.record,
            quality=self.quality(),
            survey=replace(survey, sample_rows=None) if survey else None,
        )
        clustering = replace(self.clustering, arrays=without_reference_rows(self.clustering.arrays))
        return Run(clustering, self.origin, record)

    @property
    def can_predict(self) -> bool:
        clustering = self.clustering
        return "reference" not in clustering.model or has_reference_rows(clustering.arrays)

    def with_ids_used(self, highest: int) -> "Run":
        lineage = replace(self.record.lineage, highest_id=highest)
        return self._replace(record=replace(self.record, lineage=lineage))

    def for_new_rows(self, prediction: Clustering, origin: Origin, ids: Array | None) -> "Run":
        lineage = replace(
            self.record.lineage, founded=None, is_founder=None, dissent=None, changes=None
        )
        return Run(
            replace(prediction, n_labels=len(lineage.label_ids)),
            origin,
            Record(lineage=lineage, ids=ids),
        )

    def exemplars(self) -> Array:
        if self.record.exemplars is not None:
            return self.record.exemplars
        clustering = self.clustering
        labels, confidence = gathered(clustering.labels), gathered(clustering.confidence)
        return most_confident(labels, confidence, clustering.label_sizes)

    def sample(self) -> tuple[Any, Array] | None:
        """Return the sampled rows as the engine saw them, and their labels."""
        if (survey := self.record.survey) is None or survey.sample_rows is None:
            return None
        labels = values_at(self.clustering.labels, survey.sample_numbers)
        return self.record.transform(survey.sample_rows), labels

    def quality(self) -> dict[str, Any]:
        if not (measures := self.record.quality):
            sizes, n_rows = self.clustering.cluster_sizes, len(self.clustering.labels)
            measures["clusters"] = len(sizes)
            measures["largest_share"] = int(sizes.max(initial=0)) / n_rows
            measures["noise_share"] = (n_rows - int(sizes.sum())) / n_rows
            if sample := self.sample():
                measures["silhouette"] = silhouette(
                    *sample, metric_of(self.clustering, self.origin)
                )
            if graph := self.clustering.diagnostics.get("graph"):
                measures["recall"] = graph["recall"]
            if changes := self.record.lineage.changes:
                measures["churn"] = changes["churn"]
        return dict(measures)

    def judged(self, truth: Any, limits: dict[str, Any]) -> "Run":
        gates, quality = TypeAdapter(Gates).validate_python(limits), self.quality()
        if truth is not None:
            classes = read_labels(truth, len(self.clustering.labels), "true classes")
            if not (known := is_labelled(classes)).any():
                raise InputError("Every true class is -1 or empty. Give some rows a class.")
            classes = (
                classes[known]
                if classes.dtype.kind in "iu"
                else np.unique(classes[known].astype(TEXT), return_inverse=True)[1]
            )
            quality |= Overlaps.of(classes, gathered(self.clustering.labels)[known]).scores()
        if gates.needs_truth and "ari" not in quality:
            raise ParameterError("The gates min_ari and min_nmi need the truth. Give it too.")
        record = replace(self.record, quality=quality, failed_gates=gates.failures(quality))
        return self._replace(record=record)

    def summary(self) -> dict[str, Any]:
        attributes, _, arrays = self._contents("clustering")
        return summary_of(attributes, arrays.get)

    def save(
        self, path: str | os.PathLike[str], kind: str, *, overwrite: bool, notes: Any = None
    ) -> None:
        attributes, per_row, arrays = self._contents(kind)
        attributes["notes"] = notes
        with Runtime.start(self.origin.engine) as runtime:
            rows = (*per_row, "graph_node_of_row")
            save_result(
                runtime,
                path,
                attributes,
                per_row | arrays,
                rows,
                restrictions=self.origin.restrictions,
                overwrite=overwrite,
            )

    def export(self, output: Location, *, overwrite: bool) -> None:
        from scaleclust.storage.exporting import Labelled, export_rows

        clustering = self.clustering
        named = {"labels": self.named(clustering.labels), "confidence": clustering.confidence}
        if self.record.ids is not None:
            named["ids"] = self.record.ids
        columns = {name: gathered(values) for name, values in named.items()}
        rows = Labelled(
            len(clustering.labels),
            lambda span: {name: values[span] for name, values in columns.items()},
            clustering.model.get("label_values"),
        )
        export_rows(rows, output, self.origin.restrictions, overwrite=overwrite)

    def _contents(self, kind: str) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Return the attributes, the arrays with an entry for each row, and the other arrays."""
        clustering, origin, record = self
        record = replace(record, quality=self.quality(), exemplars=self.exemplars())
        of_record = record.row_arrays(), record.arrays()
        per_row = {"labels": self.named(clustering.labels), "confidence": clustering.confidence}
        arrays = {
            "cluster_ids": self.named(clustering.cluster_ids),
            "cluster_sizes": clustering.cluster_sizes,
        }
        graph = clustering.graph
        attributes = origin.attributes() | {
            "kind": kind,
            "n_rows": len(clustering.labels),
            "n_clusters": len(clustering.cluster_ids),
            "is_pointwise": clustering.is_pointwise,
            "model": clustering.model,
            "model_arrays": list(clustering.arrays),
            "row_arrays": list(clustering.row_arrays),
            "record_arrays": [*of_record[0], *of_record[1]],
            "diagnostics": clustering.diagnostics,
            "graph": graph and graph.describe(),
        }
        return (
            attributes | record.attributes(),
            per_row | clustering.row_arrays | of_record[0],
            arrays | clustering.arrays | of_record[1] | (graph.arrays() if graph else {}),
        )

    @classmethod
    def load(cls, result: StoredResult) -> "Run":
        attributes = result.attributes

        def read(*names: str) -> dict[str, Any]:
            is_large = attributes["n_rows"] > _READ_AT_ONCE_ROWS
            return {
                name: (stored_blocks if is_large and name in _FOR_LATER_RUNS else stored_values)(
                    result, name
                )
                for name in names
            }

        record = Record.restore(attributes, read(*attributes["record_arrays"]))
        label_of = record.lineage.label_of
        clustering = Clustering(
            **{name: label_of(ids) for name, ids in read("labels", "cluster_ids").items()},
            **read("confidence", "cluster_sizes"),
            row_arrays=read(*attributes["row_arrays"]),
            arrays=read(*attributes["model_arrays"]),
            model=attributes["model"],
            diagnostics=attributes["diagnostics"],
            graph=NeighborGraph.load(result) if attributes["graph"] else None,
            n_labels=len(record.lineage.label_ids),
            is_pointwise=attributes["is_pointwise"],
        )
        origin = Origin.restore(attributes, restrictions_of([result.location]))
        return cls(clustering, origin, record)


def metric_of(clustering: Clustering, origin: Origin) -> str:
    of_graph = clustering.model.get("reference", {}).get("metric")
    return of_graph or origin.parameters.get("metric") or "euclidean"


def first_lineage(clustering: Clustering, origin: Origin, probe: Probe) -> Lineage:
    ids = clustering.class_ids
    ids = np.arange(clustering.n_labels, dtype=np.int32) if ids is None else ids
    made_of = [origin.engine, origin.fingerprint, origin.parameters, clustering.cluster_sizes]
    return Lineage(
        series=scratch.digest(made_of).hex(),
        label_ids=ids,
        highest_id=int(ids.max(initial=-1)),
        probe=probe,
    )
