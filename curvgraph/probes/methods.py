"""The methods paragraphs of a probe run, and of a comparison of two."""

from collections.abc import Mapping
from typing import Any

from curvgraph.probes.record import ProbeComparisonRecord, ProbeRecord
from curvgraph.reporting.phrases import listed
from curvgraph.runs.methods import JACKKNIFE_INTERVALS, describe_both_readings, describe_reading


def methods(record: ProbeRecord) -> list[str]:
    return [
        describe_reading(record.model, record),
        _describe_probes(record.probes),
        f"Intervals of means are {JACKKNIFE_INTERVALS}. Those of proportions are Wilson's, for the "
        "effective number of inputs.",
    ]


def comparison_methods(record: ProbeComparisonRecord) -> list[str]:
    a, b = record.a, record.b
    pairing = "paired by input" if record.paired else "not paired"
    return [
        *describe_both_readings(a, b, record.paired),
        _describe_probes({name: a.probes[name] for name in a.probes if name in b.probes}),
        f"The differences, {pairing}, have {JACKKNIFE_INTERVALS}, and for proportions with the "
        "adjustment of Bonett and Price. We call a difference significant if its interval leaves "
        "out 0, without a correction for the number of measurements.",
    ]


def _describe_probes(probes: Mapping[str, Mapping[str, Any]]) -> str:
    def describe(name: str) -> str:
        settings = "; ".join(
            f"{option.replace('_', ' ')} {_setting_text(value)}"
            for option, value in probes[name].items()
            if value is not None
        )
        return f"{name} ({settings})" if settings else name

    return f"We used these probes: {listed(map(describe, probes))}."


def _setting_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
