"""How often a comparison of groups finds something in a real profile when there is nothing to find.

    python benchmarks/false_alarms.py RUN --by correct [--cluster context] [--trials 200]

The groups are drawn at random, with the sizes of the real ones: for each input, for each source, or
by a noisy function of length. In the last case the measures may separate them, but add nothing.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import curvgraph as cg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a profile")
    parser.add_argument("--by", required=True, help="a column with two groups")
    parser.add_argument("--cluster")
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    report = cg.Report.load(arguments.run)
    rng = np.random.default_rng(0)
    inputs = report.inputs
    token_counts = report.features().n_tokens
    # An empty answer has no graph, and so no count.
    log_length = np.log(token_counts.fillna(token_counts.median()).to_numpy())
    smaller_share = inputs[arguments.by].value_counts(normalize=True).min()
    sources, _ = pd.factorize(inputs[arguments.cluster or "checksum"])
    # Each of these draws a score for every input. The lowest scores form the smaller group.
    draws = {
        "Shuffled": lambda: rng.random(len(inputs)),
        "By source": lambda: rng.random(len(inputs))[sources],
        "By length": lambda: log_length + rng.normal(0, log_length.std() / 2, len(inputs)),
    }
    print(
        "| Groups | Any head of any measure | An AUROC's interval lies above 0.5 | Adds to length |"
    )
    print("|---|---|---|---|")
    for name, draw in draws.items():
        rates = []
        for _ in range(arguments.trials):
            scores = draw()
            inputs["drawn"] = scores < np.quantile(scores, smaller_share)
            comparison = cg.compare(report, by="drawn", cluster=arguments.cluster)
            measures = comparison.separation.query("measure != 'length'")
            any_head_differs = comparison.heads.filter(like="p_adjusted").min(axis=None) <= 0.05
            share_separating = (measures.ci_low > 0.5).mean()
            share_adding = (measures.over_length_ci_low > 0).mean()
            rates.append([any_head_differs, share_separating, share_adding])
        cells = " | ".join(f"{rate:.1%}" for rate in np.mean(rates, axis=0))
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
