"""The methods paragraph of a comparison of two profiles, or of two sets."""

from curvgraph.comparing.record import ComparisonRecord
from curvgraph.profiling.methods import describe_curvature
from curvgraph.runs.methods import JACKKNIFE_INTERVALS, describe_both_readings
from curvgraph.statistics.permutation import RESAMPLES


def methods(record: ComparisonRecord) -> list[str]:
    has_same_inputs = record.paired and record.sets is None
    return [
        *describe_both_readings(record.a, record.b, has_same_inputs),
        *describe_curvature(record.a),
        describe_tests(record),
    ]


def describe_tests(record: ComparisonRecord) -> str:
    if record.sets is not None:
        counts = " and ".join(str(len(runs)) for runs in record.sets.values())
        test = "a t-test paired by seed" if record.paired else "Welch's t statistic"
        return (
            f"Those are the first of two sets of {counts} runs, and the run was the unit of "
            f"analysis. We tested each head's difference with {test}, and corrected for the number "
            "of heads by Holm's method (Holm, 1979), for each measure separately, at a level of "
            "0.05. Intervals are 95% Student's t intervals over the runs."
        )
    test = (
        "a paired sign-flip permutation test over the clusters"
        if record.paired
        else "a permutation test of the clusters on Welch's t statistic"
    )
    return (
        f"We tested each head's difference with {test} ({RESAMPLES:,} resamples), and corrected "
        "for the number of heads by the max-T method (Westfall and Young, 1993), for each measure "
        f"separately, at a level of 0.05. Intervals are {JACKKNIFE_INTERVALS}."
    )
