"""First partitions: k-means on the features, on the graph's spectrum, or on both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaleclust.core.arrays import Array, generator, take_rows
from scaleclust.core.errors import ParameterError
from scaleclust.engines.csbm import embeddings
from scaleclust.engines.csbm.choices import Init
from scaleclust.engines.csbm.features import TOPICS
from scaleclust.engines.csbm.network import Network
from scaleclust.kernels.kmeans import best_centres, nearest_centres, squared_norms
from scaleclust.runtime import Blocks, Runtime

_SAMPLE_NODES, _NODES_PER_CLUSTER, _SAMPLE_VALUES = 2**13, 64, 2**25
_K_MEANS_WORK, _K_MEANS_STARTS = 2**20, (1, 10)
_CHEAP_BYTES = 2**24


@dataclass(frozen=True)
class Starts:
    runtime: Runtime
    network: Network
    n_clusters: int
    seed: int

    def names(self, init: Init) -> list[str]:
        """Return the starts that `init` asks for, cheapest first."""
        mapping = self.network.mapping
        if not mapping and init in ("features", "propagated", "joint"):
            raise ParameterError(f"init is {init!r}, but there are no features. Try 'spectral'.")
        if self.n_clusters == 1:
            return ["random"]
        spectral = ["spectral", "spectral contrast"][: min(self.network.n_layers, 2)]
        if init == "auto" and mapping:
            # One text says little, and k-means on it finds likely clusters of the wrong kind.
            alone = [] if mapping.is_text else ["features"]
            return [*alone, "propagated", *spectral, "joint"]
        return spectral if init in ("auto", "spectral") else [init]

    def labels(self, name: str, n_parts: int) -> Array:
        if name == "random":
            return self._rng(name).integers(n_parts, size=self.network.n_nodes, dtype=np.int32)
        embedding = {
            "features": lambda: self.network.features,
            "propagated": lambda: self._propagated,
            "spectral": lambda: self._spectrum.apply(_unit_rows),
            "spectral contrast": lambda: self._contrast.apply(_unit_rows),
            "joint": self._joint,
        }[name]
        with self.runtime.stage(f"{name} start"):
            return self._k_means(embedding(), n_parts)

    @cached_property
    def _spectrum(self) -> Blocks:
        return self._leading_vectors(embeddings.presence())

    @cached_property
    def _contrast(self) -> Blocks:
        return self._leading_vectors(embeddings.contrast(self.network))

    def _leading_vectors(self, edges: embeddings.EdgeValues) -> Blocks:
        rng = self._rng("spectrum")
        return embeddings.leading_vectors(self.runtime, self.network, edges, self.n_clusters, rng)

    @cached_property
    def _propagated(self) -> Blocks:
        network, features = self.network, self.network.features
        wanted = max(self.n_clusters, min(TOPICS, _CHEAP_BYTES // network.n_nodes))
        width = embeddings.affordable_width(network.n_nodes, min(wanted, network.n_columns))
        if width < network.n_columns:
            features = self._principal(features, width)
        smooth = embeddings.propagated(self.runtime, network, features, width, self.n_clusters)
        directions = smooth.apply(_unit_rows)
        return directions.apply(np.subtract, self._sample(directions).mean(axis=0)).apply(
            _unit_rows
        )

    def _joint(self) -> Blocks:
        """Put the spectrum beside the features, for clusters that neither tells apart alone."""
        parts = (self._spectrum, self._principal(self.network.features, self.n_clusters))
        spreads = [float(np.sqrt(self._sample(part).var(axis=0).sum())) or 1.0 for part in parts]
        return parts[0].apply(_side_by_side, parts[1], spreads)

    def _principal(self, blocks: Blocks, count: int) -> Blocks:
        sample = self._sample(blocks)
        centre = sample.mean(axis=0)
        sample = sample - centre
        if len(sample) < sample.shape[1]:
            axes = np.linalg.svd(sample, full_matrices=False)[2].T
        else:
            axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
        return blocks.apply(_projected, centre, np.ascontiguousarray(axes[:, :count]))

    def _k_means(self, blocks: Blocks, n_parts: int) -> Array:
        sample = self._sample(blocks)
        starts = int(np.clip(_K_MEANS_WORK // (len(sample) * n_parts), *_K_MEANS_STARTS))
        centres = best_centres(sample, n_parts, self._rng("k-means"), starts)
        return np.concatenate(self.runtime.map(nearest_centres, blocks, centres))

    def _sample(self, blocks: Blocks) -> Array:
        return np.concatenate(self.runtime.map(take_rows, blocks, self._sampled))

    @cached_property
    def _sampled(self) -> Blocks:
        """Each block's part of one sample of the nodes."""
        network, bounds = self.network, self.network.graph.bounds
        size = max(_SAMPLE_NODES, _NODES_PER_CLUSTER * self.n_clusters)
        size = min(size, max(_SAMPLE_VALUES // max(network.n_columns, TOPICS), self.n_clusters))
        nodes = self._rng("sample").choice(network.n_nodes, min(size, network.n_nodes), False)
        nodes.sort()
        parts = np.split(nodes, np.searchsorted(nodes, bounds[1:-1]))
        return Blocks(part - first for part, first in zip(parts, bounds, strict=False))

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.n_clusters)


def _unit_rows(block: Array) -> Array:
    return block / np.maximum(np.sqrt(squared_norms(block)), 1e-12)[:, None]


def _projected(block: Array, centre: Array, axes: Array) -> Array:
    return block @ axes - centre @ axes


def _side_by_side(left: Array, right: Array, spreads: list[float]) -> Array:
    return np.hstack([left / spreads[0], right / spreads[1]])
