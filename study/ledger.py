"""The tables of the finished trials. They alone say what is left to run."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from study.files import replacing
from study.running import StudyError, Trial

_TRIALS_TABLE = "trials"


class Ledger:
    """A folder of CSV tables, to which each finished trial adds its rows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def table(self, name: str) -> pd.DataFrame | None:
        path = self.folder / f"{name}.csv"
        return pd.read_csv(path) if path.exists() else None

    def left(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the trials that are not recorded. Refuse one whose commands have changed."""
        trials = list(trials)
        done = self.table(_TRIALS_TABLE)
        recipes = {} if done is None else dict(zip(done.trial, done.recipe, strict=True))
        for trial in trials:
            if recipes.get(trial.name, trial.recipe) != trial.recipe:
                raise StudyError(
                    f"{self.folder} has {trial.name} from other commands: give another --out."
                )
        return [trial for trial in trials if trial.name not in recipes]

    def record(self, trial: Trial, runs: Path, seconds: float) -> None:
        """Add a finished trial's rows to the tables, in place of any earlier ones."""
        # The trial counts as done only once its other rows are written.
        done = {_TRIALS_TABLE: pd.DataFrame([{"recipe": trial.recipe, "seconds": round(seconds)}])}
        for name, rows in (trial.read(runs / trial.name) | done).items():
            rows.insert(0, "trial", trial.name)
            earlier = self.table(name)
            if earlier is not None:
                rows = pd.concat([earlier[earlier.trial != trial.name], rows])
            self.write(name, rows.sort_values("trial", kind="stable"))

    def write(self, name: str, table: pd.DataFrame) -> None:
        with replacing(self.folder / f"{name}.csv") as unfinished:
            table.to_csv(unfinished, index=False, float_format="%.6g")
