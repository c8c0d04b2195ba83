"""Whether attention shows that a language model's answer is wrong."""

from collections.abc import Iterator
from pathlib import Path

import curvgraph as cg
from study.claims import replicates
from study.parts.models import SMOLLM
from study.running import Tables, Trial

_PROMPT = (
    r"Text: The ferry leaves from pier 4.\nQ: Where does the ferry leave from?\nA: pier 4\n"
    r"Text: {context}\nQ: {question}\nA:"
)
_PROFILE_ANSWERS = (
    rf"profile {SMOLLM} --data data/squad.jsonl --template '{_PROMPT}' --generate 16 --stop '\n' "
    "--segment answer --label-column answers --keep context --examples 0 --seed 1"
)


def trials() -> Iterator[Trial]:
    commands = {
        "profile": f"{_PROFILE_ANSWERS} --limit {replicates('squad')} --length inverse",
        "compare": "compare {here}/profile --by correct --cluster context",
    }
    yield Trial("squad/inverse", commands, _read)


def _read(folder: Path) -> Tables:
    rows = cg.GroupComparison.load(folder / "compare").separation.rename(columns={"measure": "arm"})
    correct = cg.Report.load(folder / "profile").inputs.correct
    return {"squad": rows.assign(n_inputs=len(correct), share_correct=correct.mean())}
