"""Finding the data that a path or a dataset's name points to, or else the built-in samples."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from curvgraph.config import DataOptions
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.files import TABLE_SUFFIXES, read_table
from curvgraph.inputs.images import image_files, looks_like_image
from curvgraph.inputs.table import Table, streamed_table

_OTHER_SPLITS = ("test", "val", "valid", "validation")
_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
)


def read_path(path: Path, options: DataOptions) -> Table:
    if path.is_file():
        refuse_split(str(path), options)
        if looks_like_image(path):
            return streamed_table(str(path), lambda: [{"image": path.name}], folder=path.parent)
        return read_table(path, options)
    could_be_hub_name = len(path.parts) <= 2 and not path.is_absolute() and ".." not in path.parts
    like_a_file = path.suffix.lower() in TABLE_SUFFIXES or looks_like_image(path)
    if not path.is_dir() and (like_a_file or not could_be_hub_name):
        raise CurvgraphError(f"{path} does not exist: check the path.")
    if path.is_dir() and (table := _image_folder(path, options)):
        return table

    from curvgraph.inputs.hf_datasets import read_dataset

    return read_dataset(path, options)


def _image_folder(folder: Path, options: DataOptions) -> Table | None:
    in_split = replace(options, split=None, subset=None)
    if options.split is not None and (folder / options.split).is_dir():
        return _image_folder(folder / options.split, in_split)
    metadata = [folder / f"metadata{suffix}" for suffix in (".csv", ".jsonl")]
    # A folder called train that stands alone among classes holds pictures of trains.
    has_splits = (folder / "train").is_dir() and any((folder / n).is_dir() for n in _OTHER_SPLITS)
    if has_splits and options.split is None and not any(map(Path.is_file, metadata)):
        if table := _image_folder(folder / "train", in_split):
            table.notes.append(f"The split train of {folder} is read; --split chooses another.")
        return table
    files = image_files(folder)
    if not files or any(folder.glob("*.parquet")) or any(folder.glob("data/*.parquet")):
        return None
    refuse_split(str(folder), options)
    for listing in filter(Path.is_file, metadata):
        table = read_table(listing, options)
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


def sample_table(kind: str) -> Table:
    if kind == "text":
        sentences = read_table(Path(__file__).with_name("sentences.txt"), DataOptions())
        return Table("built-in sentences", sentences.columns, sentences.size, sentences.rows_at)
    photos = [{"image": _shipped_file(package, file)} for package, file in _PHOTOS]
    return streamed_table("built-in photos", lambda: photos)


def _shipped_file(package: str, file: str) -> Path:
    spec = find_spec(package)
    path = Path(spec.origin).parent / file if spec and spec.origin else None
    if path is None or not path.is_file():
        raise CurvgraphError(f"The sample photo {file} of {package} is not installed: give --data.")
    return path
