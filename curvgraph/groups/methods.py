"""The methods paragraph of a comparison of groups."""

from curvgraph.groups.answer import describe_groups
from curvgraph.groups.differences import RESAMPLES
from curvgraph.groups.record import GroupsRecord
from curvgraph.profiling.methods import describe_curvature
from curvgraph.runs.methods import describe_reading


def methods(record: GroupsRecord) -> list[str]:
    profile = record.profile
    return [
        describe_reading(profile.model, profile),
        *describe_curvature(profile),
        f"We grouped the inputs by {describe_groups(record)}.",
        "For each measure, a ridge regression on its values in all heads told each group from the "
        "rest. We report its AUROC under three repeats of stratified cross-validation with up to "
        "five folds, each cluster staying in one fold, with 95% intervals from twice the clustered "
        "variance of DeLong's method (DeLong et al., 1988).",
        "A head's difference is the group's coefficient in a linear regression that adjusts for a "
        "cubic spline of the log length. Its p-value is the larger of those of a cluster "
        f"permutation test and a wild cluster bootstrap, each with {RESAMPLES:,} resamples, "
        "corrected over all groups, heads and measures by the max-T method "
        "(Westfall and Young, 1993).",
    ]
