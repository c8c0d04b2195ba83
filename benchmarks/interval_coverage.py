"""How often the 95% interval of a head's mean curvature covers the truth, with few sources.

    python benchmarks/interval_coverage.py RUN [--trials 2000]

RUN is a large profile, which stands for the population. Each trial draws a few of its inputs and
one head. The inputs are independent, or each is there three times, or they are all the inputs of
the drawn sources. The control takes every input for a source of its own.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a profile in which some inputs share a source")
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    report, rng = cg.Report.load(arguments.run), np.random.default_rng(0)
    table = report.samples.pivot(index="input", columns=["stack", "layer", "head"], values="mean")
    table = table.dropna()
    source_of_row = report.inputs.set_index("input").source_input[table.index].to_numpy()
    curvatures, rows = table.to_numpy(), np.arange(len(table))
    designs = {
        "Independent inputs": [np.array([row]) for row in rows],
        f"Each input {COPIES} times": [np.repeat(row, COPIES) for row in rows],
        "Inputs that share a passage": [rows[source_of_row == s] for s in np.unique(source_of_row)],
    }
    print(f"| Sources | {' | '.join(map(str, SOURCE_COUNTS))} |")
    print("|---" * (1 + len(SOURCE_COUNTS)) + "|")
    for design, rows_by_source in designs.items():
        cells = []
        for count in SOURCE_COUNTS:
            outcomes = []
            for _ in range(arguments.trials):
                drawn = [rows_by_source[k] for k in rng.integers(len(rows_by_source), size=count)]
                population = curvatures[:, rng.integers(curvatures.shape[1])]
                values, truth = population[np.concatenate(drawn)], population.mean()
                sources = np.repeat(np.arange(count), [len(source) for source in drawn])
                each_alone = np.arange(len(values))
                outcomes.append([covers(values, unit, truth) for unit in (sources, each_alone)])
            coverage, control = np.mean(outcomes, axis=0)
            cells.append(f"{coverage:.0%} ({control:.0%})")
        print(f"| {design} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
