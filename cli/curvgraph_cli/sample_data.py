"""`curvgraph samples`: the small files that the guides read."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from curvgraph.errors import CurvgraphError, reraise_as_user_error


def samples(
    out: Annotated[Path, typer.Option(help="The folder to write them to.")] = Path("data"),
) -> None:
    """Write the small data files that the guides use."""
    sources = sorted(files("curvgraph_samples").iterdir(), key=lambda source: source.name)
    copies = {source: out.expanduser() / source.name for source in sources}
    with reraise_as_user_error(f"{out} cannot be written", "give another --out", (OSError,)):
        for source, copy in copies.items():
            if copy.exists() and copy.read_bytes() != source.read_bytes():
                raise CurvgraphError(f"{copy} exists and has other content: give another --out.")
        out.expanduser().mkdir(parents=True, exist_ok=True)
        for source, copy in copies.items():
            copy.write_bytes(source.read_bytes())
    print(f"Saved in {out}: {', '.join(source.name for source in copies)}")
