"""One round of each rule, written literally on dense matrices."""

import numpy as np
from scipy.special import softmax, xlogy


def published_criteria(method, A, X, labels):
    """Return the quantity that each node minimises, with shape (nodes, clusters)."""
    n, count = len(A), labels.max() + 1
    Z = np.eye(count)[labels]
    sizes = Z.sum(axis=0)
    W = Z / sizes
    connectivity, means, profiles = W.T @ A @ W, W.T @ X, A @ W
    variance = np.mean((X - means[labels]) ** 2)
    if method == "ir-ls":
        S = sizes[None, :] / connectivity
    elif method == "sir-ls":
        S = np.full((count, count), sizes.min() / connectivity.max())
    else:
        together = labels[:, None] == labels
        p, q = A[together].mean(), A[~together].mean()
        connectivity = q + (p - q) * np.eye(count)
        S = np.full((count, count), n / (count * (p - q)) * np.log(p * (1 - q) / (q * (1 - p))))
    criteria = np.empty((n, count))
    for i, k in np.ndindex(n, count):
        criteria[i, k] = np.sum(S[k] * (profiles[i] - connectivity[k]) ** 2)
        criteria[i, k] += np.sum((X[i] - means[k]) ** 2) / variance
    return criteria


def soft_round(layers, X, Q):
    """Return each node's posterior, and the objective at Q, for 0/1 matrices of edges."""
    n, count = Q.shape
    sizes = Q.sum(axis=0)
    means, proportions = Q.T @ X / sizes[:, None], (sizes + 1) / (n + count)
    gaps = np.square(X[:, None] - means).sum(axis=2)
    variance = (Q * gaps).sum() / X.size
    links = [Q.T @ A @ Q for A in layers]
    smoothed = [M + 1 / (count * len(layers)) for M in links]
    degrees = sum(smoothed).sum(axis=1)
    logs = [np.log(M * degrees.sum() / np.outer(degrees, degrees)) for M in smoothed]
    scores = np.log(proportions) - gaps / (2 * variance)
    scores += sum(A @ Q @ log for A, log in zip(layers, logs, strict=True))
    objective = sum((M * log).sum() for M, log in zip(links, logs, strict=True)) / 2
    objective -= X.size / 2 * (1 + np.log(variance / X.var(axis=0).mean()))
    objective += sizes @ np.log(proportions) - xlogy(Q, Q).sum()
    return softmax(scores, axis=1), objective
