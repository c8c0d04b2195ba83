"""The plan: each claim's one comparison, the smallest effect that matters, and its runs.

A margin is never moved once its runs have begun.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from study.estimates import USUAL_ALPHA, Estimate, at_level, mean_of, replicates_needed


@dataclass(frozen=True)
class Claim:
    """A statement that a measure is larger in one arm of an experiment than in another."""

    statement: str
    part: str
    measure: str  # a column of the part's table
    more: str  # the arm in which the claim makes the measure larger
    less: str | None  # the arm that it is compared with; None compares it with 0
    margin: float
    spread: float  # the standard deviation of one replicate's difference, in earlier runs
    unit: str

    def differences(self, table: pd.DataFrame) -> np.ndarray:
        """Return the difference between the arms, for each replicate that has both."""
        by_arm = table.pivot(index="replicate", columns="arm", values=self.measure)
        baseline = 0 if self.less is None else by_arm.get(self.less, np.nan)
        return np.asarray(pd.Series(by_arm.get(self.more, np.nan) - baseline).dropna())

    def count(self, table: pd.DataFrame) -> int:
        return len(self.differences(table))

    def effect(self, table: pd.DataFrame) -> Estimate:
        return mean_of(self.differences(table), ALPHA)


class ClaimOfOneRun(Claim):
    """A claim whose replicates are the inputs of one run, which reports the interval itself."""

    def count(self, table: pd.DataFrame) -> int:
        return int(table.n_inputs[table.arm == self.more].sum())

    def effect(self, table: pd.DataFrame) -> Estimate:
        row = table[table.arm == self.more].squeeze()
        value = row[self.measure]
        low, high = row[f"{self.measure}_ci_low"], row[f"{self.measure}_ci_high"]
        return at_level(Estimate(value, low, high), ALPHA)


# Three seeds of ten short runs of the small ViT gave a spread of 0.0225 on 500 images. Of that,
# 0.0184 comes from the draw of the images, and that part shrinks on 4,000 images.
_SPREAD_UNDER_ATTACK = 0.0145


def _robustness_claim(statement: str, robust_arm: str, other_arm: str = "control") -> Claim:
    """Make the claim that one arm of the small ViT loses less accuracy under attack."""
    return Claim(
        statement,
        part="vit",
        measure="drop_pgd",
        more=other_arm,
        less=robust_arm,
        margin=0.02,
        spread=_SPREAD_UNDER_ATTACK,
        unit="points",
    )


CLAIMS = (
    Claim(
        "Lower curvature trains faster",
        part="vit",
        measure="log_training_loss",
        more="high",
        less="low",
        margin=0.03,
        spread=0.023,  # in those short runs
        unit="log ratio",
    ),
    _robustness_claim("Higher curvature is more robust", "high", other_arm="low"),
    Claim(
        "Higher attention variance is more accurate on SST-2 than lower",
        part="sst2",
        measure="accuracy",
        more="variance-raise",
        less="variance-lower",
        margin=0.01,
        spread=0.0088,  # from the sentences on which two pilot runs disagree
        unit="points",
    ),
    Claim(
        "A model at high curvature forgets less than at low",
        part="forgetting",
        measure="forgotten",
        more="low",
        less="high",
        margin=0.05,
        spread=0.04,  # in four pairs of pilot runs
        unit="points",
    ),
    Claim(
        "Holding a model's own profile protects its first task",
        part="forgetting",
        measure="forgotten",
        more="control",
        less="own-profile",
        margin=0.05,
        spread=0.04,
        unit="points",
    ),
    _robustness_claim("Edge dropout in training makes a model more robust", "edge-dropout"),
    _robustness_claim("Twicing loses less under attack", "twicing"),
    _robustness_claim("Robust kernel attention loses less under attack", "rkde-huber"),
    Claim(
        "Twicing slows oversmoothing",
        part="vit",
        measure="similarity",
        more="control",
        less="twicing",
        margin=0.1,
        spread=0.049,  # in the short runs
        unit="similarity",
    ),
    Claim(
        "Curvature in value space foretells a layer's oversmoothing",
        part="smoothing",
        measure="correlation",
        more="value-curvature",
        less=None,
        margin=0.5,
        spread=0.36,  # that of a rank correlation over so few layers, by chance alone
        unit="correlation",
    ),
    Claim(
        "Curvature in value space chooses heads to remove better than contraction",
        part="heads",
        measure="log_kl",
        more="contraction",
        less="value-curvature",
        margin=0.29,  # a quarter less KL
        spread=0.2,  # between six models
        unit="log ratio",
    ),
    ClaimOfOneRun(
        "Curvature adds to entropy in foretelling a wrong answer",
        part="squad",
        measure="curvature_adds",
        more="entropy",
        less=None,
        margin=0.03,
        spread=0.22,  # from the interval on 400 questions
        unit="AUROC",
    ),
)

ALPHA = USUAL_ALPHA / len(CLAIMS)  # Bonferroni's correction


def replicates(part: str) -> int:
    """Return how many seeds, models or questions the most demanding claim of a part needs."""
    claims = [claim for claim in CLAIMS if claim.part == part]
    return max(replicates_needed(claim.spread, claim.margin, ALPHA) for claim in claims)
