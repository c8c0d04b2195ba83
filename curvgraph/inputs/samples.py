"""Built-in inputs, for a run without data."""

from importlib.util import find_spec
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.files import read_table
from curvgraph.inputs.table import Table, streamed_table

_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
)


def sample_table(kind: str) -> Table:
    if kind == "text":
        sentences = read_table(Path(__file__).with_name("sentences.txt"))
        return Table("built-in sentences", sentences.columns, sentences.size, sentences.rows_at)
    photos = [{"image": _shipped_file(package, file)} for package, file in _PHOTOS]
    return streamed_table("built-in photos", lambda: photos)


def _shipped_file(package: str, file: str) -> Path:
    spec = find_spec(package)
    if (
        spec is None
        or spec.origin is None
        or not (path := Path(spec.origin).parent / file).is_file()
    ):
        raise CurvgraphError(f"The sample photo {file} of {package} is not installed: give --data.")
    return path
