"""Telling what a path or a dataset's name points to, and reading it as a table."""

from dataclasses import dataclass
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.files import TABLE_SUFFIXES, read_table
from curvgraph.inputs.images import image_files, looks_like_image
from curvgraph.inputs.table import Table, streamed_table

_OTHER_SPLITS = ("test", "val", "valid", "validation")


@dataclass(frozen=True)
class DataOptions:
    text_column: str | None = None
    split: str | None = None
    subset: str | None = None
    limit: int | None = None
    seed: int = 0
    label_column: str | None = None


def read_path(path: Path, options: DataOptions) -> Table:
    wanted = [name for name in (options.text_column, options.label_column) if name]
    if path.is_file():
        refuse_split(str(path), options)
        if looks_like_image(path):
            return streamed_table(str(path), lambda: [{"image": path.name}], folder=path.parent)
        return read_table(path, wanted)
    could_be_hub_name = len(path.parts) <= 2 and not path.is_absolute() and ".." not in path.parts
    like_a_file = path.suffix.lower() in TABLE_SUFFIXES or looks_like_image(path)
    if not path.is_dir() and (like_a_file or not could_be_hub_name):
        raise CurvgraphError(f"{path} does not exist: check the path.")
    if path.is_dir() and (table := _image_folder(path, options)):
        return table

    from curvgraph.inputs.hub import read_dataset

    return read_dataset(path, options.split, options.subset, wanted)


def _image_folder(folder: Path, options: DataOptions) -> Table | None:
    if options.split is not None and (folder / options.split).is_dir():
        return _image_folder(folder / options.split, DataOptions())
    metadata = [folder / f"metadata{suffix}" for suffix in (".csv", ".jsonl")]
    # A folder called train that stands alone among classes holds pictures of trains.
    has_splits = (folder / "train").is_dir() and any((folder / n).is_dir() for n in _OTHER_SPLITS)
    if has_splits and options.split is None and not any(map(Path.is_file, metadata)):
        if table := _image_folder(folder / "train", DataOptions()):
            table.notes.append(f"The split train of {folder} is read; --split chooses another.")
        return table
    files = image_files(folder)
    if not files or any(folder.glob("*.parquet")) or any(folder.glob("data/*.parquet")):
        return None
    refuse_split(str(folder), options)
    for listing in filter(Path.is_file, metadata):
        table = read_table(listing)
        if not any(
            looks_like_image(v) for row in table.rows_at(range(table.size)) for v in row.values()
        ):
            raise CurvgraphError(f"{listing} names no image: give it a column file_name.")
        if len(files) > table.size:
            table.notes.append(
                f"{listing.name} lists only {table.size} of the {len(files)} images."
            )
        return table
    rows = [{"image": file.relative_to(folder).as_posix()} for file in files]
    if any(file.parent != folder for file in files):
        for row, file in zip(rows, files, strict=True):
            row["label"] = "" if file.parent == folder else file.relative_to(folder).parts[0]
    return streamed_table(str(folder), lambda: rows, folder=folder)


def refuse_split(name: str, options: DataOptions) -> None:
    if options.split is not None or options.subset is not None:
        raise CurvgraphError(f"{name} has no such split or subset: leave out --split and --subset.")
