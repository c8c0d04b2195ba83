"""Smooth functions of the inputs' lengths, which a comparison of groups regresses out first."""

import numpy as np
from scipy.linalg import orth
from sklearn.preprocessing import SplineTransformer

_INPUTS_PER_TERM = 15
_MOST_TERMS = 8


def length_terms(lengths: np.ndarray) -> np.ndarray:
    """Turn token counts (inputs, k) into the terms of a cubic spline of each count's logarithm.

    A spline is needed because curvature is far from linear in length. With few inputs, the terms
    are only those of a line or a parabola.
    """
    log_lengths = [np.log1p(column) for column in np.unique(lengths, axis=1).T if np.ptp(column)]
    supported_terms = len(lengths) // (_INPUTS_PER_TERM * max(len(log_lengths), 1))
    term_count = np.clip(supported_terms, 1, _MOST_TERMS)
    terms = [np.empty((len(lengths), 0))]
    for log_length in log_lengths:
        standardised = ((log_length - log_length.mean()) / log_length.std())[:, None]
        if term_count < 3:
            terms.append(standardised ** np.arange(1, term_count + 1))
        else:
            knots = np.unique(np.quantile(standardised, np.linspace(0, 1, term_count - 1)))[:, None]
            terms.append(SplineTransformer(knots=knots).fit_transform(standardised))
    return np.hstack(terms)


def basis_of(terms: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span a constant and the terms."""
    return np.asarray(orth(np.column_stack([np.ones(len(terms)), terms]), rcond=1e-9))


def without(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the residuals of each column's least-squares fit on the basis."""
    return np.asarray(values - basis @ (basis.T @ values))
