"""The registry of the kinds of run.

A kind's package registers it in its `__init__.py`. That imports only the package's options and
columns, and names the rest by import path, so that the command line starts without torch.
"""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from curvgraph.columns import TableSchema


@dataclass(frozen=True)
class Command:
    """The command `curvgraph NAME MODEL`, which gets a flag for each of the options."""

    name: str
    help: str
    function: str  # the import path of what runs it, as in "package.module:function"
    preview: str  # the import path of what describes its data for --dry-run
    runs_on_several_processes: bool = True


@dataclass(frozen=True, eq=False)
class Kind:
    """One kind of run: what its folder holds, and the code that makes and opens it."""

    record_file: str
    description: str  # completes "This folder is ..."
    result: str  # the import path of its subclass of `Result`
    _: KW_ONLY
    tables: tuple[TableSchema, ...]
    figures: tuple[str, ...] = ()
    options: Any = None  # the class of its options, if it can be resumed
    options_key: str | None = None  # of the record's options, unless they lie among its own keys
    command: Command | None = None
    derived_tables: tuple[str, ...] = ()  # those that are made from the stored ones on export
    # A pattern for the subfolders that fill while it runs, such as a Trainer's checkpoints.
    subfolders: str = ""

    @property
    def result_class(self) -> Any:
        return resolve_name(self.result)

    def options_in(self, stored: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options in a stored record of this kind."""
        return stored if self.options_key is None else stored.get(self.options_key, {})

    def subfolders_in(self, folder: Path) -> list[Path]:
        return [path for path in folder.glob("*/") if re.fullmatch(self.subfolders, path.name)]


KINDS: dict[str, Kind] = {}  # by the name of the record's file


def register_kind(kind: Kind) -> Kind:
    KINDS[kind.record_file] = kind
    return kind
