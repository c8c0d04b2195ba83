"""Many small quadratic programs over the probability simplex, solved together.

Gram matrices of close points are nearly singular, where gradient methods take thousands of steps.
Mehrotra's interior-point method takes about fifteen, whatever the matrix.
"""

import torch

from curvgraph.errors import CurvgraphError

_MOST_STEPS = 80
_GAP_TOLERANCE = 1e-12  # A problem is solved once its duality gap is this small.
_RIDGE = 1e-6  # This is more than float32 rounding can take from an eigenvalue.


def minimise_on_simplex(
    gram: torch.Tensor, pull: torch.Tensor, is_real: torch.Tensor
) -> torch.Tensor:
    """Minimise wᵀGw − 2 pullᵀw over weights (..., n) that sum to 1, and are 0 where not real."""
    n = gram.shape[-1]
    real = is_real.reshape(-1, n).to(gram.dtype)
    # Each padded point gets a problem of its own, whose answer is 0.
    quadratic = gram.reshape(-1, n, n) * real[:, :, None] * real[:, None, :]
    quadratic.diagonal(dim1=-2, dim2=-1).add_(1 - real + _RIDGE)
    linear = pull.reshape(-1, n) * real - (1 - real)
    weights = 1 / real.sum(-1, keepdim=True).expand(-1, n).clone()
    slack = torch.full_like(weights, 0.1)
    for _ in range(_MOST_STEPS):
        gaps = (weights * slack).sum(-1)
        is_unsolved = gaps > _GAP_TOLERANCE
        if not is_unsolved.any():
            solution = weights * real * (weights > slack)
            return (solution / solution.sum(-1, keepdim=True)).reshape(pull.shape)
        weights[is_unsolved], slack[is_unsolved] = _interior_point_step(
            *(part[is_unsolved] for part in (quadratic, linear, real, weights, slack))
        )
    raise CurvgraphError("The weights of spkde did not converge: run the model in float32.")


def _interior_point_step(
    quadratic: torch.Tensor,
    linear: torch.Tensor,
    real: torch.Tensor,
    weights: torch.Tensor,
    slack: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Take one predictor and corrector step. `quadratic` is overwritten."""
    gradient = (quadratic @ weights[..., None])[..., 0] - linear
    # Subtract the Lagrange multiplier of the constraint that the weights sum to 1.
    gradient -= real * (gradient * weights * real).sum(-1, keepdim=True)
    quadratic.diagonal(dim1=-2, dim2=-1).add_(slack / weights)
    factor, _ = torch.linalg.cholesky_ex(quadratic)

    def solve(right_side: torch.Tensor) -> torch.Tensor:
        halfway = torch.linalg.solve_triangular(factor, right_side[..., None], upper=False)
        solved: torch.Tensor = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)
        return solved[..., 0]

    along_sum = solve(real)

    def advance(products: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Newton's step to weights · slack = products, cut short to keep both positive."""
        move = solve(products / weights - gradient)
        move -= along_sum * ((move * real).sum(-1) / (along_sum * real).sum(-1))[:, None]
        slack_move = (products - slack * move) / weights - slack
        overshoot = torch.maximum(-move / weights, -slack_move / slack).amax(-1, keepdim=True)
        length = 0.995 / overshoot.clamp(min=0.995)
        return length * move, length * slack_move

    gap = (weights * slack).mean(-1, keepdim=True)
    move, slack_move = advance(torch.zeros_like(weights))
    predicted = ((weights + move) * (slack + slack_move)).mean(-1, keepdim=True)
    move, slack_move = advance((predicted / gap) ** 3 * gap - move * slack_move)
    return weights + move, slack + slack_move
