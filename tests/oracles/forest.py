"""The spanning-forest posterior by enumeration, and average linkage on a dense matrix."""

import numpy as np


def partitions(n):
    """Yield every partition of n items, as labels in order of first use."""
    if n == 1:
        yield (0,)
        return
    for head in partitions(n - 1):
        yield from ((*head, label) for label in range(max(head) + 2))


def canonical(labels):
    seen = {}
    return tuple(seen.setdefault(label, len(seen)) for label in labels)


def laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def tree_count(weights):
    """Kirchhoff's theorem."""
    return np.linalg.det(laplacian(weights)[1:, 1:])


def partition_weights(weights, root_weights):
    """Return the summed weight of all rooted forests, for each partition."""
    result = {}
    for labels in partitions(len(weights)):
        clusters = [np.flatnonzero(np.equal(labels, k)) for k in range(max(labels) + 1)]
        result[labels] = np.prod(
            [tree_count(weights[np.ix_(c, c)]) * root_weights[c].sum() for c in clusters]
        )
    return result


def posterior(weights, root_weights):
    unnormalised = partition_weights(weights, root_weights)
    total = sum(unnormalised.values())
    return {labels: weight / total for labels, weight in unnormalised.items()}


def root_probabilities(law, root_weights):
    """Within a tree, the root is drawn in proportion to the root weights."""
    total = 0
    for labels, probability in law.items():
        together = np.equal.outer(labels, labels) * root_weights
        total += probability * together / together.sum(axis=1, keepdims=True)
    return total


def average_linkage(weights, volumes):
    """Return the cut of every merged set of nodes, merging by cut / (volume * volume)."""
    groups, merged = [[node] for node in range(len(weights))], {}
    while len(groups) > 1:
        pairs = [(a, b) for a in groups for b in groups if a < b]
        cuts = [weights[np.ix_(a, b)].sum() for a, b in pairs]
        linkage = [
            c / volumes[a].sum() / volumes[b].sum() for c, (a, b) in zip(cuts, pairs, strict=True)
        ]
        a, b = pairs[np.argmax(linkage)]
        groups = [group for group in groups if group not in (a, b)] + [a + b]
        merged[frozenset(a + b)] = cuts[np.argmax(linkage)]
    return merged
