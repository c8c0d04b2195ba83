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
from curvgraph.inputs.cells import is_missing, plain, quoted_list
from curvgraph.inputs.label_values import merge_spellings, spelled
from curvgraph.inputs.related import Marks, describe_sources, passages_in, without_common_passages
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
_MOST_NUMBERED_GROUPS = 20
_MOST_GROUPS = 200


def compare_groups(
    report: Report, name: str, by: str, cluster: str | None, seed: int
) -> GroupComparison:
    inputs, notes = report.inputs, list[Note]()
    by = _column(inputs, by, "--by")
    if cluster is not None and (cluster != _NO_CLUSTER or cluster in inputs):
        cluster = _column(inputs, cluster, "--cluster")
    table = report.features()
    measures = report.record.measures
    names = feature_names(report.heads, measures)
    has_values = table[names["curvature"]].notna().any(axis="columns")
    if not has_values.all():
        notes.append(
            warning(LEFT_OUT, f"{(~has_values).sum():,} inputs have no edges, and are left out.")
        )
    labels = _groups(inputs[by][has_values], by, notes)
    inputs, table = inputs.loc[labels.index], table.loc[labels.index]
    groups, found = pd.factorize(labels, sort=True)
    kept = [column for column in report.record.data.kept or () if column != by]
    sources = _sources(inputs, cluster, kept)
    _require_enough_sources(sources, groups, cluster, inputs)
    if cluster not in inputs:
        cluster = None
        notes += describe_sources(sources)

    counts = table[["n_tokens", *table.columns[table.columns.str.startswith(LENGTH_PREFIX)]]]
    terms = length_terms(counts.to_numpy(float))
    features = {measure: table[columns].to_numpy(float) for measure, columns in names.items()}
    heads = _heads(report.heads[HEAD], features, groups, list(found), terms, sources, seed)
    features["length"] = terms
    if report.record.has_outcome("confidence") and inputs.confidence.notna().any():
        features["confidence"] = rankdata(inputs[["confidence"]], axis=0, nan_policy="omit")
    else:
        notes.append(
            Note("no-confidence", "The run has no confidence to stand beside the measures.")
        )
    rows = make_table(SEPARATION, separation(features, groups, sources, seed))
    notes += _caveats(heads, rows, inputs)
    record = GroupsRecord(
        profile=ProfileSummary.extending(report.record, name=name),
        by=by,
        cluster=cluster,
        groups=[
            Group(
                name=group,
                inputs=int((groups == k).sum()),
                tokens=counts[groups == k].median().to_dict(),
            )
            for k, group in enumerate(found)
        ],
        sources=int(sources.max() + 1),
        created=now(),
        seed=seed,
        notes=notes,
        measures={measure: measures[measure] for measure in names if measure != "curvature"},
        versions=library_versions("scikit-learn"),
    )
    return GroupComparison(record, {"heads": heads, "separation": rows})


def _column(inputs: pd.DataFrame, wanted: str, flag: str) -> str:
    found = [own for own in inputs if own == wanted] or [
        own for own in inputs if plain(own) in (plain(str(wanted)), f"data_{plain(str(wanted))}")
    ]
    if found:
        return str(found[0])
    remedy = f"--keep {wanted}"
    if wanted in ("correct", "prediction", "confidence"):
        remedy = "--label-column, on a classifier or with --generate"
    raise CurvgraphError(
        f"The run has no column {wanted!r}: give {flag} one of {quoted_list(list(inputs))}, or "
        "profile "
        f"again with {remedy}."
    )


def _groups(cells: pd.Series, by: str, notes: list[Note]) -> pd.Series:
    """Each input's group, without the inputs that have none or one that is too small."""
    labels = cells[~cells.map(is_missing).astype(bool)]
    if (
        pd.api.types.is_float_dtype(labels)
        and labels.nunique() > _MOST_NUMBERED_GROUPS
        and (labels % 1).any()
    ):
        middle = labels.median()
        notes.append(
            Note(
                "split-at-median",
                f"The column {by!r} holds measurements, so it is split at its median.",
            )
        )
        labels = (labels > middle).map(
            {False: f"at most {middle:.4g}", True: f"above {middle:.4g}"}
        )
    labels = labels.astype(object).map(spelled)
    labels = labels.map(merge_spellings(Counter(labels))).dropna()
    if unlabelled := len(cells) - len(labels):
        notes.append(warning(LEFT_OUT, f"{unlabelled:,} inputs have no {by}, and are left out."))
    sizes = labels.value_counts()
    small = sizes.index[sizes < _SMALLEST_GROUP]
    if not 2 <= len(sizes) - len(small) <= _MOST_GROUPS:
        largest = ", ".join(f"{name!r} has {size:,}" for name, size in sizes.head(4).items())
        raise CurvgraphError(
            f"The column {by!r} has {counted(len(sizes) - len(small), 'group')} of "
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


def _sources(inputs: pd.DataFrame, cluster: str | None, kept: list[str]) -> np.ndarray:
    """Number the sources. Copies have one, and so have the inputs of one `cluster`.

    Without a cluster, so have those that share a passage: in their text, or in a `kept` column.
    """
    links = [links_by(inputs.checksum), links_by(inputs.copy_of)]
    if cluster is None:
        links += [links_by(inputs.source_input), _links_by_passage(inputs[kept])]
    elif cluster in inputs:
        cells = inputs[cluster].astype(object)
        links.append(links_by(cells.mask(cells.map(is_missing).astype(bool))))
    return np.asarray(np.unique(joined_sources(len(inputs), links), return_inverse=True)[1])


def _links_by_passage(columns: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    passages = Marks()
    for row, cells in enumerate(columns.itertuples(index=False)):
        passages.add(row, passages_in(cells))
    rows, hashes = without_common_passages(passages.pairs(), len(columns)).T
    return rows, hashes


def _require_enough_sources(
    sources: np.ndarray, groups: np.ndarray, cluster: str | None, inputs: pd.DataFrame
) -> None:
    def fewest(numbers: np.ndarray) -> int:
        return min(len(set(numbers[groups == group])) for group in set(groups))

    if fewest(sources) >= _SMALLEST_GROUP:
        return
    if fewest(_sources(inputs, _NO_CLUSTER, [])) < _SMALLEST_GROUP:
        problem = "different inputs: profile more inputs"
    elif cluster is not None:
        problem = f"values of {cluster!r}: choose a finer --cluster"
    else:
        problem = (
            "independent sources, since its inputs share passages: profile more passages, or count "
            f"each input on its own with --cluster {_NO_CLUSTER}"
        )
    raise CurvgraphError(f"A group has fewer than {_SMALLEST_GROUP} {problem}.")


def _heads(
    places: pd.DataFrame,
    features: Mapping[str, np.ndarray],
    groups: np.ndarray,
    names: list[str],
    terms: np.ndarray,
    sources: np.ndarray,
    seed: int,
) -> pd.DataFrame:
    """A row for each group and head. A is the rest, and B the group."""
    members = groups == np.arange(len(names))[:, None]
    values = np.hstack(list(features.values()))
    found = group_differences(
        values, members[: 1 if len(names) == 2 else None], terms, sources, seed
    )
    if len(names) == 2:  # Each is the other's rest.
        mirrored = {"difference": "difference", "ci_low": "ci_high", "ci_high": "ci_low"}
        found = {
            key: np.vstack([own, 0 - found[mirrored[key]] if key in mirrored else own])
            for key, own in found.items()
        }
    is_there = ~np.isnan(values)
    for side, chosen in (("a", ~members), ("b", members)):
        found[f"n_inputs_{side}"] = counts = chosen.astype(float) @ is_there
        found[f"mean_{side}"] = chosen @ np.nan_to_num(values) / np.where(counts, counts, np.nan)

    def of_measure(k: int) -> dict[str, np.ndarray]:
        return {key: np.split(own, len(features), 1)[k].ravel() for key, own in found.items()}

    columns = {key: np.tile(places[key], len(names)) for key in HEAD} | of_measure(0)
    columns["group"] = np.repeat(names, len(places))
    columns["wasserstein"] = np.fromiter(_distances(features["curvature"], members), float)
    table = make_table(HEADS, columns).assign(significant=is_significant)
    others = {
        name + ending: of_measure(k)[column]
        for k, name in list(enumerate(features))[1:]
        for ending, column in MEASURE_ENDINGS.items()
    }
    return table.join(pd.DataFrame(others))


def _distances(means: np.ndarray, members: np.ndarray) -> Iterator[Any]:
    for is_member in members:
        for own in means.T:
            sides = [own[side & ~np.isnan(own)] for side in (is_member, ~is_member)]
            yield wasserstein_distance(*sides) if all(map(len, sides)) else np.nan


def _caveats(heads: pd.DataFrame, rows: pd.DataFrame, inputs: pd.DataFrame) -> Iterator[Note]:
    length = rows.set_index("measure").loc["length"]
    if length.ci_low > 0.5:
        yield warning(
            LENGTH_SEPARATES,
            f"Length alone separates the groups (AUROC {length.auroc:.2f}), and every measure "
            "depends on it. Read over_length, and the differences at equal length.",
        )
    untested = heads.groupby("group").p_adjusted.count().loc[lambda counts: counts == 0]
    if len(untested):
        names = quoted_list(list(untested.index))
        yield warning(
            UNTESTED_GROUPS,
            f"The heads cannot be tested for {names}: too few other inputs have such a length.",
        )
    if truncated := int(inputs.truncated.sum()):
        yield warning(
            TRUNCATED,
            f"{truncated:,} of the inputs were truncated, and count with their shortened length.",
        )
