"""Finding the data that a path or a dataset's name points to, or else the built-in samples."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.files import is_table_file, read_table
from curvgraph.inputs.folders import read_folder
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.parts import refuse_split
from curvgraph.inputs.table import Table, streamed_table
from curvgraph.options.common import DataOptions

_SAMPLE_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
)


def read_path(path: Path, kinds: Sequence[str], options: DataOptions) -> Table:
    """Read the file or the folder at a path, or else the dataset of that name on the hub."""
    if path.is_file():
        if looks_like_image(path):
            refuse_split(path, options.split, options.subset)
            return streamed_table(str(path), lambda: [{"image": path.name}], folder=path.parent)
        return read_table(path, options)
    could_be_hub_name = len(path.parts) <= 2 and not path.is_absolute() and ".." not in path.parts
    looks_like_a_file = is_table_file(path) or looks_like_image(path)
    if not path.is_dir() and (looks_like_a_file or not could_be_hub_name):
        raise CurvgraphError(f"{path} does not exist: check the path.")
    if path.is_dir() and (table := read_folder(path, kinds, options)):
        return table

    from curvgraph.inputs.hf_datasets import read_dataset

    return read_dataset(path, options)


def sample_table(kind: str) -> Table:
    """The built-in sentences or photos, which are read when no data is given."""
    if kind == "text":
        sentences = read_table(Path(__file__).with_name("sentences.txt"), DataOptions())
        return Table("built-in sentences", sentences.columns, sentences.size, sentences.rows_at)
    photos = [{"image": _shipped_file(package, file)} for package, file in _SAMPLE_PHOTOS]
    return streamed_table("built-in photos", lambda: photos)


def _shipped_file(package: str, file: str) -> Path:
    """The path of a file that an installed package ships."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / file if spec and spec.origin else None
    if path is None or not path.is_file():
        raise CurvgraphError(f"The sample photo {file} of {package} is not installed: give --data.")
    return path
