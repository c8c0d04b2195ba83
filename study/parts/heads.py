"""Which ranking of heads costs least when they are removed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import curvgraph as cg
from study.parts.models import PRETRAINED, with_data
from study.running import Tables, Trial

_LOWEST_FIRST = ("influence", "gradient")
_HIGHEST_FIRST = ("value-curvature", "contraction", "curvature", "sink-mass", "entropy")
_RANKINGS = ",".join(
    [f"{criterion}:lowest" for criterion in _LOWEST_FIRST]
    + [f"{criterion}:highest" for criterion in _HIGHEST_FIRST]
)
_FLAGS = f"--by {_RANKINGS} --shares 0.2,0.4 --draws 3 --limit 22 --calibration 6 --max-length 80"


def trials() -> Iterator[Trial]:
    for model in PRETRAINED:
        # This seed draws other inputs than those on which `influence` was designed.
        commands = {"ablate": f"ablate {with_data(model)} {_FLAGS} --seed 1"}
        yield Trial(f"heads/{model}", commands, partial(_read, model))


def _read(model: str, folder: Path) -> Tables:
    curves = cg.Ablation.load(folder / "ablate").curves.query("share > 0")
    kl = curves.pivot(index="by", columns="share", values="kl")
    rows = kl.add_prefix("kl_").assign(log_kl=np.log(kl).mean(axis=1), replicate=model)
    return {"heads": rows.rename_axis("arm").reset_index()}
