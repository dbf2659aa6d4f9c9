"""Sum-product kernels, on tiles of neighbourhoods."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.transcendental import ONE, ZERO, exp, log

LANES = 128
"""Neighbourhoods in a tile. They lie along the last axis, so that every loop vectorises."""

TABLE_UNIT = 2**16 - 1
"""A likelihood of 1, in the table's fixed point. The null state outweighs the rounding."""


class Coupling(NamedTuple):
    """How a neighbourhood's state bears on its members."""

    left_out: Array
    """int64, (subsets, outliers): the members that each indicator leaves out."""
    mismatch: float
    """The weight of an in-class member that has another class than its neighbourhood."""
    null_weight: float
    """The weight of the state that leaves out every member."""


@kernel
def _agreements(
    members: Array, beliefs: Array, messages: Array, eps: np.float32, out: Array
) -> None:
    """Write w_k(l) = eps + (1 - eps) q_k(l), where q_k is member k's cavity belief."""
    norm = np.empty(LANES, np.float32)
    for k in range(members.shape[1]):
        for lane in range(LANES):
            norm[lane] = ZERO
        for label in range(beliefs.shape[1]):
            for lane in range(len(members)):
                out[k, label, lane] = beliefs[np.uint32(members[lane, k]), label]
            for lane in range(LANES):
                out[k, label, lane] /= messages[k, label, lane]
                norm[lane] += out[k, label, lane]
        for label in range(beliefs.shape[1]):
            for lane in range(LANES):
                out[k, label, lane] = eps + (ONE - eps) * out[k, label, lane] / norm[lane]


@kernel
def _state_sums(table: Array, inverse: Array, left_out: Array, total: Array, out: Array) -> None:
    """For one class, sum L(s) / (product of w over those left out): in all, and by who is out."""
    weight = np.empty(LANES, np.float32)
    total.fill(0)
    out.fill(0)
    for subset in range(len(left_out)):
        for lane in range(LANES):
            weight[lane] = table[subset, lane]
        for slot in range(left_out.shape[1]):
            k = left_out[subset, slot]
            for lane in range(LANES):
                weight[lane] *= inverse[k, lane]
        for slot in range(left_out.shape[1]):
            k = left_out[subset, slot]
            for lane in range(LANES):
                out[k, lane] += weight[lane]
        for lane in range(LANES):
            total[lane] += weight[lane]


@kernel
def _pair_sums(table: Array, inverse: Array, total: Array, out: Array) -> None:
    """`_state_sums` for the usual two outliers, in one loop rather than six."""
    size, subset, row = len(inverse), 0, np.empty(LANES, np.float32)
    total.fill(0)
    out.fill(0)
    for a in range(size):
        row.fill(0)
        for b in range(a + 1, size):
            for lane in range(LANES):
                weight = np.float32(table[subset, lane]) * inverse[a, lane] * inverse[b, lane]
                row[lane] += weight
                out[b, lane] += weight
            subset += 1
        for lane in range(LANES):
            out[a, lane] += row[lane]
            total[lane] += row[lane]


@kernel
def _add_logs(members: Array, messages: Array, evidence: Array) -> None:
    logs = np.empty(LANES, np.float32)
    for k in range(members.shape[1]):
        for label in range(evidence.shape[1]):
            for lane in range(LANES):
                logs[lane] = log(messages[k, label, lane])
            for lane in range(len(members)):
                evidence[np.uint32(members[lane, k]), label] += logs[lane]


@kernel
def updated_messages(
    members: Array, table: Array, beliefs: Array, messages: Array, coupling: Coupling
) -> tuple[Array, Array]:
    """Return the messages from every neighbourhood to its members, and their log sum by node.

    `members` is (neighbourhoods, members) and `beliefs` is (nodes, classes). `messages` is
    (tiles, members, classes, LANES). `table` is (tiles, classes, subsets, LANES), or has a single
    tile that serves for all.
    """
    n_tiles, size, n_classes, _ = messages.shape
    eps, updated = np.float32(coupling.mismatch), np.empty_like(messages)
    agreement = np.ones((size, n_classes, LANES), np.float32)
    inverse, outside = np.empty((size, LANES), np.float32), np.empty((size, LANES), np.float32)
    rest, evidence = np.empty((size, LANES), np.float32), np.zeros_like(beliefs)
    product, total = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for tile in range(n_tiles):
        here, claims = members[tile * LANES : (tile + 1) * LANES], updated[tile]
        _agreements(here, beliefs, messages[tile], eps, agreement)
        rest.fill(coupling.null_weight)
        for label in range(n_classes):
            product.fill(1 / TABLE_UNIT)
            for k in range(size):
                for lane in range(LANES):
                    product[lane] *= agreement[k, label, lane]
                    inverse[k, lane] = ONE / agreement[k, label, lane]
            weights = table[tile % len(table), label]
            if coupling.left_out.shape[1] == 2:
                _pair_sums(weights, inverse, total, outside)
            else:
                _state_sums(weights, inverse, coupling.left_out, total, outside)
            for k in range(size):
                for lane in range(LANES):
                    claim = (total[lane] - outside[k, lane]) * product[lane] * inverse[k, lane]
                    claims[k, label, lane] = claim
                    rest[k, lane] += outside[k, lane] * product[lane] + eps * claim
        for k in range(size):
            for label in range(n_classes):
                for lane in range(LANES):
                    share = claims[k, label, lane] / rest[k, lane]
                    claims[k, label, lane] = ONE + (ONE - eps) * share
        _add_logs(here, claims, evidence)
    return updated, evidence


@kernel
def softmax(scores: Array) -> Array:
    """Turn each row of float32 scores into probabilities."""
    n_rows, width = scores.shape
    shares = np.empty((n_rows, width), np.float32)
    for row in range(n_rows):
        top = scores[row, 0]
        for column in range(1, width):
            top = max(top, scores[row, column])
        for column in range(width):
            shares[row, column] = scores[row, column] - top
    flat = shares.reshape(-1)
    for entry in range(len(flat)):
        flat[entry] = exp(flat[entry])
    for row in range(n_rows):
        total = ZERO
        for column in range(width):
            total += shares[row, column]
        for column in range(width):
            shares[row, column] /= total
    return shares
