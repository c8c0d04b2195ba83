"""Run what is left of the study, and write its tables and figures."""

import argparse
import sys
from pathlib import Path

from study import plan
from study.concluding import conclude
from study.preparing import fashion_tables, long_paragraphs
from study.running import StudyError, run_all

PARTS = ("classifiers", "atlas", *plan.TARGETS)


def existing(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m study", description=__doc__)
    for flag, meaning in (
        ("--banking77", "the folder with train.csv and test.csv"),
        ("--fashion-mnist", "the folder with the four gzipped IDX files"),
        ("--wikitext", "WikiText-2's test text"),
        ("--photos", "a folder of photos, with ImageNet labels from 0 in its metadata.csv"),
    ):
        parser.add_argument(flag, type=existing, required=True, metavar="PATH", help=meaning)
    parser.add_argument("--runs", type=Path, default=Path("reports/study-runs"), help="for runs")
    parser.add_argument("--out", type=Path, help="for tables and figures; by default RUNS/findings")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each kind, at least 3")
    parser.add_argument("--jobs", type=int, default=2, help="commands at a time, on a core each")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if arguments.seeds < 3 or arguments.jobs < 1:
        parser.error("give at least 3 --seeds and 1 for --jobs")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    runs = arguments.runs.resolve()
    data = plan.Data(
        arguments.banking77,
        fashion_tables(arguments.fashion_mnist, runs / "data" / "fashion-mnist"),
        long_paragraphs(arguments.wikitext, runs / "data" / "paragraphs.txt"),
        arguments.photos,
    )
    models = [model for model in plan.TARGETS if model in arguments.parts]
    chains = [
        *(plan.classifiers(data) if "classifiers" in arguments.parts else ()),
        *(plan.atlas(data) if "atlas" in arguments.parts else ()),
    ]
    for seed in range(arguments.seeds):
        for model in models:
            chains += plan.training(data, model, seed)
    run_all(chains, runs, arguments.jobs)
    conclude(runs, arguments.parts, arguments.seeds, arguments.out or runs / "findings")


if __name__ == "__main__":
    try:
        main()
    except (StudyError, OSError) as error:
        sys.exit(f"error: {error}")
