"""A callback's measurements in the Trainer's state, so that every checkpoint holds them."""

import base64
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from curvgraph.errors import reraise_as_user_error
from curvgraph.history.steps import StepProfile
from curvgraph.profiling import PROFILE
from curvgraph.profiling.columns import HEADS, LAYERS
from curvgraph.profiling.record import ProfileRecord
from curvgraph.runs.tables import make_table
from curvgraph.runs.upgrade import upgrade


@dataclass(frozen=True)
class WatchedStep:
    """The measurement of one step."""

    profile: StepProfile
    folder: Path  # This holds the whole profile, which is too large for a checkpoint.

    def packed(self) -> str:
        """Pack the step into one short string, since the Trainer writes a line for each number."""
        profile = self.profile
        text = json.dumps(
            {
                "step": profile.step,
                "run": profile.record.stored(),
                "heads": profile.heads.to_dict("list"),
                "layers": profile.layers.to_dict("list"),
                "checksums": profile.checksums,
                "accuracy": profile.accuracy,
                "folder": str(self.folder),
            }
        )
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, packed: str, root: Path) -> Self:
        """Read a step from the string that `packed` made.

        `root` is where the callback writes now, since the Trainer's folder may have been moved.
        """
        problem = "The curvature history in the checkpoint's trainer_state.json cannot be read"
        with reraise_as_user_error(problem, "restore that file, or begin a new history with name="):
            state = json.loads(zlib.decompress(base64.b64decode(packed)))
            record = ProfileRecord.from_stored(
                upgrade(state["run"], PROFILE.record_file), "trainer_state.json"
            )
            heads, layers = (
                make_table(schema.with_measures(record.measures), state[schema.name])
                for schema in (HEADS, LAYERS)
            )
            profile = StepProfile(
                state["step"], record, heads, layers, state["checksums"], state.get("accuracy")
            )
            folder = Path(state["folder"])
        if not folder.is_dir():
            start_and_step = folder.parts[-2:]  # Each start has a folder, with one for each step.
            folder = root.joinpath(*start_and_step)
        return cls(profile, folder)
