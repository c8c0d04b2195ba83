"""`compare --by`: from a profile and one of its columns to a comparison of groups."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata, wasserstein_distance

from curvgraph.errors import CurvgraphError
from curvgraph.groups.differences import group_differences
from curvgraph.groups.lengths import length_terms
from curvgraph.groups.separation import separation
from curvgraph.inputs.cells import is_missing
from curvgraph.inputs.label_values import merge_spellings, spelled
from curvgraph.inputs.table import listed, plain
from curvgraph.measures import measures_of
from curvgraph.results.comparison import is_significant
from curvgraph.results.features import feature_names
from curvgraph.results.groups import GroupComparison
from curvgraph.results.report import Report
from curvgraph.storage.records import described_profile, has_outcome, library_versions, now
from curvgraph.storage.schema import COMPARED, GROUP_COLUMNS, HEAD, LENGTH_PREFIX, make_table

_SMALLEST_GROUP = 4
_MOST_NUMBERED_GROUPS = 20
_MOST_GROUPS = 200


def compare_groups(
    report: Report, name: str, by: str, cluster: str | None, seed: int
) -> GroupComparison:
    inputs, notes = report.inputs, list[str]()
    by, cluster = _column(inputs, by, "--by"), cluster and _column(inputs, cluster, "--cluster")
    table = report.features()
    measures = measures_of(report.run)
    names = feature_names(report.heads, measures)
    has_values = table[names["curvature"]].notna().any(axis="columns")
    if not has_values.all():
        notes.append(f"{(~has_values).sum():,} inputs have no edges, and are left out.")
    labels = _groups(inputs[by][has_values], by, notes)
    inputs, table = inputs.loc[labels.index], table.loc[labels.index]
    groups, found = pd.factorize(labels, sort=True)
    sources = _sources(inputs, cluster, groups)

    counts = table[["n_tokens", *table.columns[table.columns.str.startswith(LENGTH_PREFIX)]]]
    terms = length_terms(counts.to_numpy(float))
    features = {measure: table[columns].to_numpy(float) for measure, columns in names.items()}
    heads = _heads(report.heads[HEAD], features, groups, list(found), terms, sources, seed)
    features["length"] = terms
    if has_outcome(report.run, "confidence") and inputs.confidence.notna().any():
        features["confidence"] = rankdata(inputs[["confidence"]], axis=0, nan_policy="omit")
    else:
        notes.append("The run has no confidence to stand beside the measures.")
    rows = make_table(GROUP_COLUMNS["separation"], separation(features, groups, sources, seed))
    notes += _caveats(heads, rows, inputs)
    record = {
        "profile": described_profile(report.run, name),
        "by": by,
        "cluster": cluster,
        "groups": [
            {"name": own, "inputs": int((groups == k).sum())}
            | {"tokens": counts[groups == k].median().to_dict()}
            for k, own in enumerate(found)
        ],
        "sources": int(sources.max() + 1),
        "created": now(),
        "seed": seed,
        "notes": notes,
        "measures": {own: measures[own] for own in list(names)[1:]},
        "versions": library_versions("scikit-learn"),
    }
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
        f"The run has no column {wanted!r}: give {flag} one of {listed(list(inputs))}, or profile "
        f"again with {remedy}."
    )


def _groups(cells: pd.Series, by: str, notes: list[str]) -> pd.Series:
    """Each input's group, without the inputs that have none or one that is too small."""
    labels = cells[~cells.map(is_missing).astype(bool)]
    if (
        pd.api.types.is_float_dtype(labels)
        and labels.nunique() > _MOST_NUMBERED_GROUPS
        and (labels % 1).any()
    ):
        middle = labels.median()
        notes.append(f"The column {by!r} holds measurements, so it is split at its median.")
        labels = (labels > middle).map(
            {False: f"at most {middle:.4g}", True: f"above {middle:.4g}"}
        )
    labels = labels.astype(object).map(spelled)
    labels = labels.map(merge_spellings(Counter(labels))).dropna()
    if unlabelled := len(cells) - len(labels):
        notes.append(f"{unlabelled:,} inputs have no {by}, and are left out.")
    sizes = labels.value_counts()
    small = sizes.index[sizes < _SMALLEST_GROUP]
    if not 2 <= len(sizes) - len(small) <= _MOST_GROUPS:
        raise CurvgraphError(
            f"The column {by!r} has {len(sizes) - len(small):,} groups of {_SMALLEST_GROUP} or "
            f"more inputs, where 2 to {_MOST_GROUPS} are needed: choose another, or profile more."
        )
    if len(small):
        notes.append(
            f"Groups of fewer than {_SMALLEST_GROUP} inputs are left out: {listed(list(small))}."
        )
    return labels[~labels.isin(small)]


def _sources(inputs: pd.DataFrame, cluster: str | None, groups: np.ndarray) -> np.ndarray:
    """Number the sets of inputs that belong together: copies, and those of one `cluster`."""
    order, links = np.arange(len(inputs)), []
    for column in filter(None, ("checksum", cluster)):
        cells = inputs[column].astype(object)
        codes, _ = pd.factorize(cells.mask(cells.map(is_missing).astype(bool)))
        firsts = pd.Series(order).groupby(codes).transform("first")
        links.append(np.where(codes < 0, order, firsts))
    ends = np.tile(order, len(links)), np.concatenate(links)
    _, sources = connected_components(coo_array((np.ones(len(ends[0])), ends), (len(order),) * 2))
    if min(len(set(sources[groups == own])) for own in set(groups)) < _SMALLEST_GROUP:
        what = f"values of {cluster!r}" if cluster else "different inputs"
        remedy = "choose a finer --cluster" if cluster else "profile more inputs"
        raise CurvgraphError(f"A group has fewer than {_SMALLEST_GROUP} {what}: {remedy}.")
    return np.asarray(sources)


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
    table = make_table(GROUP_COLUMNS["heads"], columns).assign(significant=is_significant)
    others = {
        name + ending: of_measure(k)[column]
        for k, name in list(enumerate(features))[1:]
        for ending, column in COMPARED.items()
    }
    return table.join(pd.DataFrame(others))


def _distances(means: np.ndarray, members: np.ndarray) -> Iterator[Any]:
    for is_member in members:
        for own in means.T:
            sides = [own[side & ~np.isnan(own)] for side in (is_member, ~is_member)]
            yield wasserstein_distance(*sides) if all(map(len, sides)) else np.nan


def _caveats(heads: pd.DataFrame, rows: pd.DataFrame, inputs: pd.DataFrame) -> Iterator[str]:
    length = rows.set_index("measure").loc["length"]
    if length.ci_low > 0.5:
        yield (
            f"Length alone separates the groups (AUROC {length.auroc:.2f}), and every measure "
            "depends on it. Read over_length, and the differences at equal length."
        )
    untested = heads.groupby("group").p_adjusted.count().loc[lambda counts: counts == 0]
    if len(untested):
        names = listed(list(untested.index))
        yield f"The heads cannot be tested for {names}: too few other inputs have such a length."
    if truncated := int(inputs.truncated.sum()):
        yield f"{truncated:,} of the inputs were truncated, and count with their shortened length."
