"""`compare --by`: from a profile and one of its columns to a comparison of groups."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata, wasserstein_distance

from curvgraph.columns import HEAD
from curvgraph.comparing.columns import MEASURE_ENDINGS
from curvgraph.comparing.differences import is_significant
from curvgraph.errors import CurvgraphError
from curvgraph.groups.columns import HEADS, SEPARATION
from curvgraph.groups.differences import group_differences
from curvgraph.groups.lengths import length_terms
from curvgraph.groups.record import LEFT_OUT, LENGTH_SEPARATES, UNTESTED_GROUPS, Group, GroupsRecord
from curvgraph.groups.result import GroupComparison
from curvgraph.groups.separation import separation
from curvgraph.inputs.cells import is_missing, normalised_name, quoted_list
from curvgraph.inputs.label_values import label_as_text, merge_spellings
from curvgraph.inputs.related import (
    ContentHashes,
    describe_sources,
    passages_in,
    without_common_passages,
)
from curvgraph.notes import TRUNCATED, Note, warning
from curvgraph.profiling.columns import LENGTH_PREFIX
from curvgraph.profiling.features import feature_names
from curvgraph.profiling.record import ProfileSummary
from curvgraph.profiling.result import Report
from curvgraph.reporting.phrases import counted
from curvgraph.runs.records import library_versions, now
from curvgraph.runs.tables import make_table
from curvgraph.statistics.sources import joined_sources, links_by

_NO_CLUSTER = "none"
_SMALLEST_GROUP = 4
_MOST_NUMBERED_GROUPS = 20  # A column with more distinct numbers may hold measurements.
_MOST_GROUPS = 200


def compare_groups(
    report: Report, name: str, by: str, cluster: str | None, seed: int
) -> GroupComparison:
    """Compare each group of a profile's inputs with the rest. The column `by` has the groups."""
    inputs = report.inputs
    notes: list[Note] = []
    by = _find_column(inputs, by, "--by")
    if cluster is not None and (cluster != _NO_CLUSTER or cluster in inputs):
        cluster = _find_column(inputs, cluster, "--cluster")
    table = report.features()
    measures = report.record.measures
    columns_by_measure = feature_names(report.heads, measures)
    has_values = table[columns_by_measure["curvature"]].notna().any(axis="columns")
    if not has_values.all():
        notes.append(
            warning(LEFT_OUT, f"{(~has_values).sum():,} inputs have no edges, and are left out.")
        )
    labels = _group_labels(inputs[by][has_values], by, notes)
    inputs, table = inputs.loc[labels.index], table.loc[labels.index]
    groups, group_names = pd.factorize(labels, sort=True)
    kept = [column for column in report.record.data.kept or () if column != by]
    sources = _number_sources(inputs, cluster, kept)
    _require_enough_sources(sources, groups, cluster, inputs)
    if cluster not in inputs:
        cluster = None
        notes += describe_sources(sources)

    token_counts = table[["n_tokens", *table.columns[table.columns.str.startswith(LENGTH_PREFIX)]]]
    terms = length_terms(token_counts.to_numpy(float))
    features = {
        measure: table[columns].to_numpy(float) for measure, columns in columns_by_measure.items()
    }
    heads = _heads_table(
        report.heads[HEAD], features, groups, list(group_names), terms, sources, seed
    )
    features["length"] = terms
    if report.record.has_outcome("confidence") and inputs.confidence.notna().any():
        features["confidence"] = rankdata(inputs[["confidence"]], axis=0, nan_policy="omit")
    else:
        notes.append(
            Note("no-confidence", "The run has no confidence to stand beside the measures.")
        )
    separation_table = make_table(SEPARATION, separation(features, groups, sources, seed))
    notes += _caveats(heads, separation_table, inputs)
    record = GroupsRecord(
        profile=ProfileSummary.extending(report.record, name=name),
        by=by,
        cluster=cluster,
        groups=[
            Group(
                name=group,
                inputs=int((groups == k).sum()),
                tokens=token_counts[groups == k].median().to_dict(),
            )
            for k, group in enumerate(group_names)
        ],
        sources=int(sources.max() + 1),
        created=now(),
        seed=seed,
        notes=notes,
        measures={
            measure: measures[measure] for measure in columns_by_measure if measure != "curvature"
        },
        versions=library_versions("scikit-learn"),
    )
    return GroupComparison(record, {"heads": heads, "separation": separation_table})


def _find_column(inputs: pd.DataFrame, wanted: str, flag: str) -> str:
    """Return the column called `wanted`, or else the first that is only spelled differently."""
    matches = [column for column in inputs if column == wanted]
    if not matches:
        plain_name = normalised_name(str(wanted))
        spellings = plain_name, f"data_{plain_name}"
        matches = [column for column in inputs if normalised_name(column) in spellings]
    if matches:
        return str(matches[0])
    remedy = f"--keep {wanted}"
    if wanted in ("correct", "prediction", "confidence"):
        remedy = "--label-column, on a classifier or with --generate"
    raise CurvgraphError(
        f"The run has no column {wanted!r}: give {flag} one of {quoted_list(list(inputs))}, or "
        f"profile again with {remedy}."
    )


def _group_labels(cells: pd.Series, by: str, notes: list[Note]) -> pd.Series:
    """Return each input's group. Inputs with no group, or with too small a one, are left out."""
    labels = cells[~cells.map(is_missing).astype(bool)]
    if (
        pd.api.types.is_float_dtype(labels)
        and labels.nunique() > _MOST_NUMBERED_GROUPS
        and (labels % 1).any()
    ):
        median = labels.median()
        notes.append(
            Note(
                "split-at-median",
                f"The column {by!r} holds measurements, so it is split at its median.",
            )
        )
        labels = (labels > median).map(
            {False: f"at most {median:.4g}", True: f"above {median:.4g}"}
        )
    labels = labels.astype(object).map(label_as_text)
    labels = labels.map(merge_spellings(Counter(labels))).dropna()
    unlabelled = len(cells) - len(labels)
    if unlabelled:
        notes.append(warning(LEFT_OUT, f"{unlabelled:,} inputs have no {by}, and are left out."))
    sizes = labels.value_counts()
    small = sizes.index[sizes < _SMALLEST_GROUP]
    group_count = len(sizes) - len(small)
    if not 2 <= group_count <= _MOST_GROUPS:
        largest = ", ".join(f"{name!r} has {size:,}" for name, size in sizes.head(4).items())
        raise CurvgraphError(
            f"The column {by!r} has {counted(group_count, 'group')} of "
            f"{_SMALLEST_GROUP} or more inputs ({largest or 'it is empty'}), where 2 to "
            f"{_MOST_GROUPS} are needed: choose another, or profile more."
        )
    if len(small):
        names = quoted_list(list(small))
        notes.append(
            warning(
                LEFT_OUT, f"Groups of fewer than {_SMALLEST_GROUP} inputs are left out: {names}."
            )
        )
    return labels[~labels.isin(small)]


def _number_sources(inputs: pd.DataFrame, cluster: str | None, kept: list[str]) -> np.ndarray:
    """Give each input the number of its source.

    Copies share a source, and so do inputs with the same value of `cluster`. Without a cluster,
    so do inputs that share a passage, in their text or in a `kept` column.
    """
    links = [links_by(inputs.checksum), links_by(inputs.copy_of)]
    if cluster is None:
        links += [links_by(inputs.source_input), _links_by_passage(inputs[kept])]
    elif cluster in inputs:
        cells = inputs[cluster].astype(object)
        links.append(links_by(cells.mask(cells.map(is_missing).astype(bool))))
    _, numbers = np.unique(joined_sources(len(inputs), links), return_inverse=True)
    return np.asarray(numbers)


def _links_by_passage(columns: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    passages = ContentHashes()
    for row, cells in enumerate(columns.itertuples(index=False)):
        passages.add(row, passages_in(cells))
    rows, hashes = without_common_passages(passages.pairs(), len(columns)).T
    return rows, hashes


def _require_enough_sources(
    sources: np.ndarray, groups: np.ndarray, cluster: str | None, inputs: pd.DataFrame
) -> None:
    def fewest_in_a_group(source_numbers: np.ndarray) -> int:
        return min(len(set(source_numbers[groups == group])) for group in set(groups))

    if fewest_in_a_group(sources) >= _SMALLEST_GROUP:
        return
    if fewest_in_a_group(_number_sources(inputs, _NO_CLUSTER, kept=[])) < _SMALLEST_GROUP:
        problem = "different inputs: profile more inputs"
    elif cluster is not None:
        problem = f"values of {cluster!r}: choose a finer --cluster"
    else:
        problem = (
            "independent sources, since its inputs share passages: profile more passages, or count "
            f"each input on its own with --cluster {_NO_CLUSTER}"
        )
    raise CurvgraphError(f"A group has fewer than {_SMALLEST_GROUP} {problem}.")


def _heads_table(
    places: pd.DataFrame,
    features: Mapping[str, np.ndarray],
    groups: np.ndarray,
    group_names: list[str],
    terms: np.ndarray,
    sources: np.ndarray,
    seed: int,
) -> pd.DataFrame:
    """Make a row for each group and head. A is the rest, and B is the group.

    The first of the `features` is curvature.
    """
    members = groups == np.arange(len(group_names))[:, None]
    values = np.hstack(list(features.values()))
    if len(group_names) == 2:
        statistics = _with_mirror_group(
            group_differences(values, members[:1], terms, sources, seed)
        )
    else:
        statistics = group_differences(values, members, terms, sources, seed)
    has_value = ~np.isnan(values)
    for side, is_on_side in (("a", ~members), ("b", members)):
        counts = is_on_side.astype(float) @ has_value
        sums = is_on_side @ np.nan_to_num(values)
        statistics[f"n_inputs_{side}"] = counts
        statistics[f"mean_{side}"] = sums / np.where(counts, counts, np.nan)

    def columns_of_measure(k: int) -> dict[str, np.ndarray]:
        return {
            name: np.split(statistic, len(features), axis=1)[k].ravel()
            for name, statistic in statistics.items()
        }

    columns = {key: np.tile(places[key], len(group_names)) for key in HEAD} | columns_of_measure(0)
    columns["group"] = np.repeat(group_names, len(places))
    distances = _wasserstein_distances(features["curvature"], members)
    columns["wasserstein"] = np.fromiter(distances, float)
    table = make_table(HEADS, columns).assign(significant=is_significant)
    other_measures = {
        measure + ending: columns_of_measure(k)[column]
        for k, measure in enumerate(features)
        if k > 0
        for ending, column in MEASURE_ENDINGS.items()
    }
    return table.join(pd.DataFrame(other_measures))


def _with_mirror_group(first: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add the second of two groups to the first one's statistics. Each is the other's rest."""
    # Subtracting from 0 never gives a negative zero, as negating would.
    second = first | {
        "difference": 0 - first["difference"],
        "ci_low": 0 - first["ci_high"],
        "ci_high": 0 - first["ci_low"],
    }
    return {name: np.vstack([first[name], second[name]]) for name in first}


def _wasserstein_distances(means: np.ndarray, members: np.ndarray) -> Iterator[Any]:
    """For each group and head, yield the distance between the group's values and the rest's."""
    for is_member in members:
        for head_means in means.T:
            has_value = ~np.isnan(head_means)
            group = head_means[is_member & has_value]
            rest = head_means[~is_member & has_value]
            yield wasserstein_distance(group, rest) if len(group) and len(rest) else np.nan


def _caveats(
    heads: pd.DataFrame, separation_table: pd.DataFrame, inputs: pd.DataFrame
) -> Iterator[Note]:
    length = separation_table.set_index("measure").loc["length"]
    if length.ci_low > 0.5:
        yield warning(
            LENGTH_SEPARATES,
            f"Length alone separates the groups (AUROC {length.auroc:.2f}), and every measure "
            "depends on it. Read over_length, and the differences at equal length.",
        )
    test_counts = heads.groupby("group").p_adjusted.count()
    untested = test_counts[test_counts == 0]
    if len(untested):
        names = quoted_list(list(untested.index))
        yield warning(
            UNTESTED_GROUPS,
            f"The heads cannot be tested for {names}: too few other inputs have such a length.",
        )
    truncated = int(inputs.truncated.sum())
    if truncated:
        yield warning(
            TRUNCATED,
            f"{truncated:,} of the inputs were truncated, and count with their shortened length.",
        )
