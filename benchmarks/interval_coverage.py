"""How often the 95% interval of a head's mean curvature covers the truth, with few sources.

    python benchmarks/interval_coverage.py RUN [--trials 2000]

RUN is a large profile, which stands for the population. Each trial draws a few of its inputs and
one head. The inputs are independent, or each is there three times, or they are all the inputs of
the drawn sources. The control treats every input as a separate source.
"""

import argparse
from pathlib import Path

import numpy as np

import curvgraph as cg
from curvgraph.statistics.intervals import spread_of_mean

SOURCE_COUNTS = (2, 3, 5, 8, 12)
COPIES = 3


def covers(values: np.ndarray, sources: np.ndarray, truth: float) -> bool:
    interval = spread_of_mean(values, sources).around(values.mean(), high=1)
    return interval["ci_low"] <= truth <= interval["ci_high"]


def one_trial(
    curvatures: np.ndarray, rows_by_source: list[np.ndarray], count: int, rng: np.random.Generator
) -> tuple[bool, bool]:
    """Draw `count` sources and a head. Tell whether the interval covers, and the control's."""
    drawn = [rows_by_source[k] for k in rng.integers(len(rows_by_source), size=count)]
    population = curvatures[:, rng.integers(curvatures.shape[1])]
    values = population[np.concatenate(drawn)]
    truth = population.mean()
    sources = np.repeat(np.arange(count), [len(source_rows) for source_rows in drawn])
    separate_sources = np.arange(len(values))
    return covers(values, sources, truth), covers(values, separate_sources, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a profile in which some inputs share a source")
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    report = cg.Report.load(arguments.run)
    rng = np.random.default_rng(0)
    table = report.samples.pivot(index="input", columns=["stack", "layer", "head"], values="mean")
    table = table.dropna()
    source_of_row = report.inputs.set_index("input").source_input[table.index].to_numpy()
    curvatures = table.to_numpy()
    rows = np.arange(len(table))
    designs = {
        "Independent inputs": [np.array([row]) for row in rows],
        f"Each input {COPIES} times": [np.repeat(row, COPIES) for row in rows],
        "Inputs that share a passage": [
            rows[source_of_row == source] for source in np.unique(source_of_row)
        ],
    }
    print(f"| Sources | {' | '.join(map(str, SOURCE_COUNTS))} |")
    print("|---" * (1 + len(SOURCE_COUNTS)) + "|")
    for design, rows_by_source in designs.items():
        cells = []
        for count in SOURCE_COUNTS:
            outcomes = [
                one_trial(curvatures, rows_by_source, count, rng) for _ in range(arguments.trials)
            ]
            coverage, control = np.mean(outcomes, axis=0)
            cells.append(f"{coverage:.0%} ({control:.0%})")
        print(f"| {design} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
