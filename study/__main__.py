"""Run what is left of the study, and write its tables and figures."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from study.concluding import conclude
from study.ledger import Ledger
from study.parts import PARTS
from study.preparing import fashion_tables, link, long_paragraphs
from study.running import StudyError, Trial, run_all


class _DataSet(NamedTuple):
    flag: str
    meaning: str  # what the flag's path must hold
    place: str  # its name under `data`, in the trials' commands
    prepare: Callable[[Path, Path], None]  # gets the flag's path and that place


_DATA_SETS = (
    _DataSet("sst2", "the folder with GLUE's train.tsv and dev.tsv", "sst2", link),
    _DataSet("banking77", "the folder with train.csv and test.csv", "banking77", link),
    _DataSet(
        "fashion-mnist", "the folder with the four gzipped IDX files", "fashion", fashion_tables
    ),
    _DataSet("squad", "JSON lines with context, question and answers", "squad.jsonl", link),
    _DataSet("wikitext", "WikiText-2's test text", "paragraphs.txt", long_paragraphs),
    _DataSet(
        "photos", "a folder of photos, with ImageNet labels from 0 in metadata.csv", "photos", link
    ),
)


def existing_path(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m study", description=__doc__)
    for data_set in _DATA_SETS:
        parser.add_argument(
            f"--{data_set.flag}",
            dest=data_set.flag,
            type=existing_path,
            metavar="PATH",
            help=data_set.meaning,
        )
    parser.add_argument(
        "--runs", type=Path, default=Path("reports/study-runs"), help="the folder for the runs"
    )
    parser.add_argument(
        "--out", type=Path, help="the folder for tables and figures; by default RUNS/findings"
    )
    parser.add_argument("--jobs", type=int, default=2, help="commands at a time, on a core each")
    parser.add_argument(
        "--parts",
        nargs="*",
        choices=PARTS,
        default=list(PARTS),
        help="the parts to run; with an empty list, the tables and figures are only redrawn",
    )
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("give at least 1 for --jobs")
    return arguments


def prepare_data(arguments: argparse.Namespace, trials: list[Trial], runs: Path) -> None:
    """Put each data set that these trials use where their commands expect it."""
    commands = " ".join(command for trial in trials for command in trial.commands.values())
    for flag, meaning, place, prepare in _DATA_SETS:
        if f"data/{place}" in commands:
            source = getattr(arguments, flag)
            if source is None:
                raise StudyError(f"The trials that are left need --{flag}: give {meaning}.")
            prepare(source, runs / "data" / place)


def main() -> None:
    arguments = parse_arguments()
    runs = arguments.runs.resolve()
    ledger = Ledger(arguments.out or runs / "findings")
    trials = ledger.left(trial for part in arguments.parts for trial in PARTS[part]())
    prepare_data(arguments, trials, runs)
    for number, (trial, seconds) in enumerate(run_all(trials, runs, arguments.jobs), start=1):
        ledger.record(trial, runs, seconds)
        print(f"{number} of {len(trials)}: {trial.name}, {seconds:.0f} s", flush=True)
    conclude(ledger)


if __name__ == "__main__":
    try:
        main()
    except (StudyError, OSError) as error:
        sys.exit(f"error: {error}")
