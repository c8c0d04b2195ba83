"""Tables from the datasets library: its objects, its folders and its hub."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.files import SAVED_DATASET
from curvgraph.inputs.parts import choose_part
from curvgraph.inputs.table import Table
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions


def dataset_table(dataset: Any, name: str, split: str | None) -> Table:
    notes: list[Note] = []
    if isinstance(dataset, Mapping):
        dataset, notes = choose_split(dataset, name, split)
    elif split is not None and split != str(dataset.split):
        raise CurvgraphError(f"{name} has no splits: leave out --split.")
    dataset = dataset.with_format(None)
    for column, feature in dataset.features.items():
        # Images are decoded later, so that a bad one can be skipped.
        if isinstance(feature, datasets.Image):
            dataset = dataset.cast_column(column, datasets.Image(decode=False))
    class_names = {}
    for column, feature in dataset.features.items():
        item_feature = getattr(feature, "feature", feature)  # A list wraps its items' feature.
        if isinstance(item_feature, datasets.ClassLabel):
            class_names[column] = item_feature.names
    return Table(
        name,
        dataset.column_names,
        len(dataset),
        lambda positions: (dataset[position] for position in positions),
        notes,
        class_names=class_names,
    )


def choose_split(splits: Mapping[Any, Any], name: str, split: str | None) -> tuple[Any, list[Note]]:
    """The wanted `split`, or else train, or else the first. Also gives a note on the choice."""
    by_name = {str(key): part for key, part in splits.items()}
    names = list(by_name)
    split, notes = choose_part(name, "split", names, wanted=split, likely=names[:1])
    return by_name[split], notes


def split_files(folder: Path, subset: str | None, is_needed: bool) -> dict[str, list[Path]]:
    """The files of each split, going by their names or by the dataset's card.

    If the splits cannot be told, the result is empty, or an error is raised if it `is_needed`.
    """
    try:
        with reraise_as_user_error(
            f"{folder} has no such split or subset", "leave out --split and --subset"
        ):
            splits = datasets.load_dataset_builder(folder.as_posix(), subset).config.data_files
    except CurvgraphError:
        if is_needed:
            raise
        return {}
    return {
        str(split): [folder / os.path.relpath(file, folder.resolve()) for file in files]
        for split, files in splits.items()
    }


def read_dataset(path: Path, options: DataOptions) -> Table:
    """Read a dataset on the hub, or a folder whose files only the datasets library can read."""
    name = path.as_posix()
    if path.exists():
        cause = "holds no images or data files that can be read"
        remedy = "name one file in it"
    else:
        cause = "is not a file or a folder, and the Hugging Face hub did not give such a dataset"
        remedy = "check the spelling and the connection, and give --subset if it has several"
    with reraise_as_user_error(f"{name} {cause}", remedy):
        if any((path / marker).is_file() for marker in SAVED_DATASET):
            return dataset_table(datasets.load_from_disk(name), name, options.split)
        return dataset_table(datasets.load_dataset(name, options.subset), name, options.split)
