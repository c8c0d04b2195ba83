"""Tables from the datasets library: its objects, its folders and its hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import datasets

from curvgraph.config import DataOptions
from curvgraph.errors import CurvgraphError, explained
from curvgraph.inputs.files import TABLE_SUFFIXES, read_table
from curvgraph.inputs.table import Table, joined_table

Split = TypeVar("Split")


def dataset_table(dataset: Any, name: str, split: str | None) -> Table:
    notes: list[str] = []
    if isinstance(dataset, Mapping):
        dataset, notes = _choose_split(dataset, name, split)
    elif split is not None and split != str(dataset.split):
        raise CurvgraphError(f"{name} has no splits: leave out --split.")
    dataset = dataset.with_format(None)
    for column, feature in dataset.features.items():
        if isinstance(feature, datasets.Image):  # Decoded later, so that a bad one can be skipped.
            dataset = dataset.cast_column(column, datasets.Image(decode=False))
    features = dataset.features.items()
    return Table(
        name,
        dataset.column_names,
        len(dataset),
        lambda positions: (dataset[k] for k in positions),
        notes,
        class_names={c: f.names for c, f in features if isinstance(f, datasets.ClassLabel)},
    )


def is_saved_dataset(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("state.json", "dataset_dict.json"))


def read_dataset(path: Path, options: DataOptions) -> Table:
    """Read a folder from `save_to_disk`, a folder of data files, or a dataset on the hub."""
    name, split, subset = path.as_posix(), options.split, options.subset
    cause, remedy = "holds no images or data files that can be read", "name one file in it"
    if not path.exists():
        cause = "is not a file or a folder, and the Hugging Face hub did not give such a dataset"
        remedy = "check the spelling and the connection, and give --subset if it has several"
    with explained(f"{name} {cause}", remedy):
        if is_saved_dataset(path):
            return dataset_table(datasets.load_from_disk(name), name, split)
        if path.is_dir():
            splits = datasets.load_dataset_builder(name, subset).config.data_files
            files, notes = _choose_split(splits, name, split)
            # Our readers keep texts such as "NA" and "007" as they are.
            if all(file.lower().endswith(TABLE_SUFFIXES) for file in files):
                table = joined_table(name, [read_table(Path(file), options) for file in files])
                table.notes.extend(notes)
                return table
        return dataset_table(datasets.load_dataset(name, subset), name, split)


def _choose_split(
    splits: Mapping[Any, Split], name: str, split: str | None
) -> tuple[Split, list[str]]:
    by_name = {str(key): value for key, value in splits.items()}
    if split is None:
        split = "train" if "train" in by_name else next(iter(by_name))
        note = f"The split {split} of {name} is read; --split chooses from {', '.join(by_name)}."
        return by_name[split], [note] if len(by_name) > 1 else []
    if split not in by_name:
        raise CurvgraphError(f"{name} has no split {split!r}: choose from {', '.join(by_name)}.")
    return by_name[split], []
