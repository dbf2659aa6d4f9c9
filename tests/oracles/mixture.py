"""Gaussian mixtures the slow and obvious way, and figures from R's mclust."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

# mclust 6.0.0 from the true classes, to a tolerance of 1e-10: (parameters, log-likelihood).
MCLUST = {
    "iris": {
        "EII": (15, -401.80218),
        "VII": (17, -384.31410),
        "EEI": (18, -361.42552),
        "VEI": (20, -339.46873),
        "EVI": (24, -340.08558),
        "VVI": (26, -306.86046),
        "EEE": (24, -256.35404),
        "VEE": (26, -237.56016),
        "EVE": (30, -234.14024),
        "VVE": (32, -215.24087),
        "EEV": (36, -214.85038),
        "VEV": (38, -186.07328),
        "EVV": (42, -205.53588),
        "VVV": (44, -180.18548),
    },
    "wine": {
        "EII": (42, -11496.28371),
        "VII": (44, -11183.51740),
        "EEI": (54, -3422.79009),
        "VEI": (56, -3387.24802),
        "EVI": (78, -3309.97875),
        "VVI": (80, -3294.26188),
        "EEE": (132, -3171.22928),
        "VEE": (134, -3134.05255),
        "EVE": (156, -3040.56469),
        "VVE": (158, -3014.81434),
        "EEV": (288, -2920.34631),
        "VEV": (290, -2865.22648),
        "EVV": (312, -2843.22529),
        "VVV": (314, -2781.24413),
    },
}


def joint_log_densities(X, weights, means, covariances):
    """Return log(weight x density), as (rows, components)."""
    parts = zip(weights, means, covariances, strict=True)
    return np.stack([np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts], axis=1)


def estimate(X, shares, *, diagonal=False):
    """The M-step of VVV, or of VVI."""
    covariances = np.array([np.cov(X.T, aweights=own, bias=True) for own in shares.T])
    if diagonal:
        covariances *= np.eye(X.shape[1])
    return shares.mean(axis=0), shares.T @ X / shares.sum(axis=0)[:, None], covariances


def em(X, labels, steps, *, diagonal=False, hard=False):
    """Return the weights, means, covariances and log-likelihood after so many steps."""
    X, one_hot = X.astype(np.float64), np.eye(labels.max() + 1)
    shares = one_hot[labels]
    for _ in range(steps + 1):
        parameters = estimate(X, shares, diagonal=diagonal)
        joint = joint_log_densities(X, *parameters)
        totals = logsumexp(joint, axis=1, keepdims=True)
        shares = one_hot[joint.argmax(axis=1)] if hard else np.exp(joint - totals)
    return *parameters, totals.sum()


def narrowest_model(covariances):
    """Return the mclust code that describes what these covariances have in common."""
    spectra = np.linalg.eigvalsh(covariances)
    volumes = np.exp(np.log(spectra).mean(axis=1))
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    correlations = covariances / deviations[:, :, None] / deviations[:, None]
    orientation = "V"
    if np.allclose(correlations, np.eye(covariances.shape[1]), atol=1e-9):
        orientation, spectra = "I", deviations**2
    else:
        axes = np.linalg.eigh(covariances[0])[1]
        turned = axes.T @ covariances @ axes
        along = np.diagonal(turned, axis1=1, axis2=2)
        if np.allclose(
            turned / np.sqrt(along[:, :, None] * along[:, None]), np.eye(len(axes)), atol=1e-5
        ):
            orientation, spectra = "E", along
    shapes = spectra / volumes[:, None]
    shape = "E" if np.allclose(shapes, shapes[0], rtol=1e-5, atol=0) else "V"
    volume = "E" if np.allclose(volumes, volumes[0], rtol=1e-5, atol=0) else "V"
    return volume + ("I" if np.allclose(shapes, 1) else shape) + orientation


def draw(code, n_rows, n_columns=4, n_clusters=3, *, gap=6.0, seed=0):
    """Return rows and labels from a mixture whose narrowest model is `code`."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_clusters, size=n_rows)
    X = rng.standard_normal((n_rows, n_columns))
    common_axes = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    for cluster in range(n_clusters):
        own_axes = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
        slope = {"I": 0, "E": 0.7, "V": (-1) ** cluster * (0.3 + 0.3 * (cluster % 3))}[code[1]]
        widths = np.exp(slope * np.linspace(-1, 1, n_columns))
        widths *= 1.5 ** (cluster % 3 - 1) if code[0] == "V" else 1
        axes = {"I": np.eye(n_columns), "E": common_axes, "V": own_axes}[code[2]]
        X[y == cluster] = X[y == cluster] * widths @ axes + gap * rng.standard_normal(n_columns)
    return X, y
