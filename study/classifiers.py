"""ViT-B/16 against ResNet-50."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import curvgraph as cg
from study.estimates import Estimate, Finding, difference
from study.plan import RESNET, VIT, pretrained_folder

# The sign that is claimed for ViT less ResNet.
_CLAIMS = {
    "trajectory": {"first_angle": ">", "mean_angle": ">"},
    "calibration": {"accuracy": "", "confidence": "<", "signed_ece": ">"},
}


def comparison(runs: Path, part: str) -> pd.DataFrame:
    """ResNet's columns end in `_a`, and ViT's in `_b`."""
    resnet, vit = (runs / pretrained_folder(part, model) for model in (RESNET, VIT))
    return cg.compare(cg.ProbeReport.load(resnet), vit).summary


def findings(runs: Path) -> Iterator[Finding]:
    for part, claims in _CLAIMS.items():
        rows = comparison(runs, part).query("probe == @part and condition == ''")
        for measure, claimed in claims.items():
            row = rows[rows.metric == measure].squeeze()
            both = Estimate(row.difference, row.ci_low, row.ci_high)
            yield from _beside(measure, _estimate(row, "_b"), _estimate(row, "_a"), both, claimed)
    resnet = _topolip(runs / pretrained_folder("calibration", RESNET))
    for measure, part in (("topolip", "calibration"), ("topolip_5_states", "stages")):
        vit = _topolip(runs / pretrained_folder(part, VIT))
        yield from _beside(measure, vit, resnet, difference(vit, resnet), "<")


def _beside(
    measure: str, vit: Estimate, resnet: Estimate, both: Estimate, claimed: str
) -> Iterator[Finding]:
    yield Finding("classifiers", "", VIT, measure, *vit)
    yield Finding("classifiers", "", RESNET, measure, *resnet)
    yield Finding("classifiers", "", "ViT − ResNet", measure, *both, claimed)


def _topolip(folder: Path) -> Estimate:
    return _estimate(cg.ProbeReport.load(folder).summary.query("metric == 'topolip'").squeeze())


def _estimate(row: Any, side: str = "") -> Estimate:
    return Estimate(*(row[name + side] for name in Estimate._fields))
