"""Reading a folder: its split, its images or texts or tables, and a note on what is left out."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.files import (
    SAVED_DATASET,
    TEXT_SUFFIXES,
    is_table_file,
    read_table,
)
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.limits import MAX_RECORD_BYTES
from curvgraph.inputs.parts import SPLIT_NAMES, refuse_split
from curvgraph.inputs.table import Row, Table, first_few_notes, joined_table, streamed_table
from curvgraph.inputs.text_files import TextFile, suffix_of
from curvgraph.notes import Note, warning
from curvgraph.options.common import DataOptions
from curvgraph.paths import shown_path

_OTHER_SPLITS = ("test", "val", "valid", "validation")
_LISTINGS = ("metadata.csv", "metadata.jsonl")
_DOCUMENTATION_NAMES = ("readme", "license", "licence", "citation", "dataset_info", "dataset_infos")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini")


def read_folder(folder: Path, kinds: Sequence[str], options: DataOptions) -> Table | None:
    """Read a folder for a model that reads these `kinds` of input.

    Returns None if the folder is one that only the datasets library can read.
    """
    if any((folder / name).is_file() for name in SAVED_DATASET):
        return None
    options_without_split = replace(options, split=None, subset=None)
    listings = [folder / name for name in _LISTINGS if (folder / name).is_file()]
    files = visible_files(folder)
    images = [file for file in files if looks_like_image(file)]
    texts = [
        file
        for file in files
        if is_table_file(file) and file.stem.lower() not in _DOCUMENTATION_NAMES
    ]
    has_parquet = any(folder.glob("*.parquet")) or any(folder.glob("data/*.parquet"))
    takes_images = (
        bool(images) and not has_parquet and bool("image" in kinds or listings or not texts)
    )
    has_subset = options.subset is not None and not takes_images
    if options.split is not None and (folder / options.split).is_dir() and not has_subset:
        return read_folder(folder / options.split, kinds, options_without_split)
    # A folder called train that stands alone among classes holds pictures of trains.
    has_splits = (folder / "train").is_dir() and any(
        (folder / name).is_dir() for name in _OTHER_SPLITS
    )
    if has_splits and options.split is None and not (listings or has_subset):
        if table := read_folder(folder / "train", kinds, options_without_split):
            text = f"The split train of {shown_path(folder)} is read; --split chooses another."
            table.notes.append(Note("split-chosen", text))
        return table
    if takes_images:
        refuse_split(folder, options.split, options.subset)
        table = _read_images(folder, images, listings, options)
        used = [*images, *listings[:1]]
    elif not texts:
        return None
    else:
        table, used = _read_texts(folder, texts, options)
    if unread := sorted(set(files) - set(used)):
        names = ", ".join(file.relative_to(folder).as_posix() for file in unread[:5])
        more = f" and {len(unread) - 5:,} more" if len(unread) > 5 else ""
        text = f"These files of {shown_path(folder)} are not read: {names}{more}."
        table.notes.append(warning("files-not-read", text))
    return table


def visible_files(folder: Path) -> list[Path]:
    """Every file under a folder, sorted by name, without hidden files and folders."""
    paths: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:  # A link has led to this folder again.
            folders.clear()
            continue
        visited.add(real_path)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        visible = (name for name in files if not name.startswith((".", "~$", *_SYSTEM_FILES)))
        paths += [Path(parent, name) for name in visible]
    return sorted(paths)


def _read_images(
    folder: Path, files: list[Path], listings: list[Path], options: DataOptions
) -> Table:
    """The table of the images that the first listing names, or else of all, with their classes."""
    if listings:
        table = read_table(listings[0], options)
        cells = (cell for row in table.rows_at(range(table.size)) for cell in row.values())
        if not any(map(looks_like_image, cells)):
            raise CurvgraphError(f"{listings[0]} names no image: give it a column file_name.")
        if len(files) > table.size:
            text = f"{listings[0].name} lists only {table.size} of the {len(files)} images."
            table.notes.append(warning("images-not-listed", text))
        return table
    rows = [{"image": file.relative_to(folder).as_posix()} for file in files]
    if any(file.parent != folder for file in files):
        for row, file in zip(rows, files, strict=True):
            row["label"] = _class_of(file, folder)
    return streamed_table(str(folder), lambda: rows, folder=folder)


def _class_of(file: Path, folder: Path) -> str:
    return "" if file.parent == folder else file.relative_to(folder).parts[0]


def _read_texts(folder: Path, files: list[Path], options: DataOptions) -> tuple[Table, list[Path]]:
    """The table of a folder's most common type of file, and the files that it accounts for."""
    from curvgraph.inputs.hf_datasets import choose_split, split_files

    by_type = defaultdict(list)
    for file in files:
        by_type[".txt" if suffix_of(file) in TEXT_SUFFIXES else suffix_of(file)].append(file)

    def count_and_size(suffix: str) -> tuple[int, int]:
        return len(by_type[suffix]), sum(file.stat().st_size for file in by_type[suffix])

    common_suffix = max(by_type, key=count_and_size)
    files = by_type[common_suffix]
    card = folder / "README.md"  # A dataset's card may say which files make which split.
    card_names_splits = card.is_file() and b"\nconfigs:" in card.read_bytes()
    needs_splits = options.split is not None or options.subset is not None or card_names_splits
    classes = {_class_of(file, folder) for file in files} - {""}
    if (
        common_suffix == ".txt"
        and len(classes) > 1
        and not (needs_splits or classes <= SPLIT_NAMES)
    ):
        return _read_class_folders(folder, files, len(classes), options), files
    splits = split_files(folder, options.subset, is_needed=needs_splits)
    files_in_splits = [file for files_of_split in splits.values() for file in files_of_split]
    # Most files must belong to a split, since one train.txt among other files is about trains.
    if needs_splits or (len(splits) > 1 and 2 * len(files_in_splits) > len(files)):
        chosen, notes = choose_split(splits, str(folder), options.split)
        accounted_for = files_in_splits
    else:
        chosen = accounted_for = files
        text = (
            f"All {len(files)} files of {shown_path(folder)} are read; --split would choose by "
            "their names."
        )
        notes = [Note("all-splits-read", text)] if len(splits) > 1 else []
    options_without_split = replace(options, split=None, subset=None)
    table = joined_table(str(folder), [read_table(file, options_without_split) for file in chosen])
    table.notes.extend(notes)
    return table, accounted_for


def _read_class_folders(
    folder: Path, files: list[Path], class_count: int, options: DataOptions
) -> Table:
    """Read each file as one text, or each line if every class has a single file."""
    by_line = len(files) == class_count
    text_files = [TextFile.at(file, options.encoding) for file in files]

    def rows() -> Iterator[Row]:
        for file in text_files:
            with file.open() as stream:
                texts = (
                    (line for _, line in file.lines() if line.strip())
                    if by_line
                    else [stream.read(MAX_RECORD_BYTES + 1)]
                )
                for text in texts:
                    yield {"text": text.strip(), "label": _class_of(file.path, folder)}

    unit = "line" if by_line else "file"
    layout_note = Note(
        "class-folders", f"Each {unit} in {shown_path(folder)} is one text, labelled by its folder."
    )
    encoding_notes = [note for file in text_files for note in file.notes]
    notes = [layout_note, *first_few_notes(encoding_notes)]
    return streamed_table(str(folder), rows, notes, folder)
