"""A survey: ViT-B/16 against ResNet-50."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import curvgraph as cg
from study.estimates import Estimate, difference
from study.parts.models import VIT
from study.running import Tables, Trial

_MODELS = {"resnet": "microsoft/resnet-50", "vit": VIT}
_PROBES = {"trajectory": "trajectory --limit 16", "calibration": "calibration,topolip"}
_METRICS = {
    "trajectory": ("first_angle", "mean_angle"),
    "calibration": ("accuracy", "confidence", "signed_ece"),
}


def trials() -> Iterator[Trial]:
    commands = {
        f"{model}-{probe}": f"probe {name} --data data/photos --probes {flags}"
        for model, name in _MODELS.items()
        for probe, flags in _PROBES.items()
    }
    # ResNet reports 5 hidden states, and taking every third leaves as many of ViT's 13.
    stages = f"probe {VIT} --data data/photos --probes topolip --probe-option topolip.every=3"
    yield Trial("classifiers", commands | {"vit-stages": stages}, _read)


def _read(folder: Path) -> Tables:
    # Each metric has an estimate for ViT, one for ResNet, and one of their difference.
    estimates_by_metric = {}
    for probe, metrics in _METRICS.items():
        reports = (cg.ProbeReport.load(folder / f"{model}-{probe}") for model in _MODELS)
        summary = cg.compare(*reports).summary
        rows = summary[(summary.probe == probe) & (summary.condition == "")]
        for metric in metrics:
            row = rows[rows.metric == metric].squeeze()
            paired_difference = Estimate(row.difference, row.ci_low, row.ci_high)
            estimates_by_metric[metric] = (
                _estimate(row, "_b"),
                _estimate(row, "_a"),
                paired_difference,
            )
    resnet = _topolip(folder / "resnet-calibration")
    for metric, step in (("topolip", "vit-calibration"), ("topolip_5_states", "vit-stages")):
        vit = _topolip(folder / step)
        estimates_by_metric[metric] = vit, resnet, difference(vit, resnet)
    table = pd.DataFrame(
        {"measure": metric, "model": model} | estimate._asdict()
        for metric, estimates in estimates_by_metric.items()
        for model, estimate in zip(("vit", "resnet", "difference"), estimates, strict=True)
    )
    return {"classifiers": table}


def _topolip(folder: Path) -> Estimate:
    return _estimate(cg.ProbeReport.load(folder).summary.query("metric == 'topolip'").squeeze())


def _estimate(row: Any, suffix: str = "") -> Estimate:
    """Read an estimate from a summary's row. In a comparison, the suffix names one run."""
    return Estimate(*(row[name + suffix] for name in Estimate._fields))
