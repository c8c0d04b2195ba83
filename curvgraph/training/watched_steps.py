"""A callback's measurements in the Trainer's state, so that every checkpoint holds them."""

import base64
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from curvgraph.errors import explained
from curvgraph.profiling.history import StepProfile
from curvgraph.storage.schema import make_table

_TABLES = ("heads", "layers")


@dataclass(frozen=True)
class WatchedStep:
    profile: StepProfile
    folder: Path  # of the whole profile, which is too large for a checkpoint

    def packed(self) -> str:
        """One short string, since the Trainer gives every number of its state a line."""
        tables = {name: getattr(self.profile, name).to_dict("list") for name in _TABLES}
        text = json.dumps(vars(self.profile) | tables | {"folder": str(self.folder)})
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, packed: str, root: Path) -> Self:
        """`root` is where the callback writes now: the Trainer's folder may have been moved."""
        problem = "The curvature history in the checkpoint's trainer_state.json cannot be read"
        with explained(problem, "restore that file, or begin a new history with name="):
            own = json.loads(zlib.decompress(base64.b64decode(packed)))
            tables = {name: make_table(list(own[name]), own[name]) for name in _TABLES}
            folder = Path(own.pop("folder"))
            profile = StepProfile(**own | tables)
        return cls(profile, folder if folder.is_dir() else root.joinpath(*folder.parts[-2:]))
