"""Smooth functions of the inputs' lengths, which a comparison of groups takes out first."""

import numpy as np
from scipy.linalg import orth
from sklearn.preprocessing import SplineTransformer

_INPUTS_PER_TERM = 15
_MOST_TERMS = 8


def length_terms(lengths: np.ndarray) -> np.ndarray:
    """From token counts (inputs, k) to a cubic spline of each one's logarithm.

    Curvature is far from linear in length. With few inputs there is only a line or a parabola.
    """
    varying = [np.log1p(own) for own in np.unique(lengths, axis=1).T if np.ptp(own)]
    count = np.clip(len(lengths) // (_INPUTS_PER_TERM * max(len(varying), 1)), 1, _MOST_TERMS)
    terms = [np.empty((len(lengths), 0))]
    for own in varying:
        own = ((own - own.mean()) / own.std())[:, None]
        if count < 3:
            terms.append(own ** np.arange(1, count + 1))
        else:
            knots = np.unique(np.quantile(own, np.linspace(0, 1, count - 1)))[:, None]
            terms.append(SplineTransformer(knots=knots).fit_transform(own))
    return np.hstack(terms)


def basis_of(terms: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span a constant and the terms."""
    return np.asarray(orth(np.column_stack([np.ones(len(terms)), terms]), rcond=1e-9))


def without(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What is left of each column after its least-squares fit on the basis."""
    return np.asarray(values - basis @ (basis.T @ values))
