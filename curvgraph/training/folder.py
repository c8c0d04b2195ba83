"""The folder of a fine-tuning run."""

import math
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.finetuning import LOG_FILE, PLOTS
from curvgraph.reporting.folders import (
    FINETUNE_FILE,
    holds_record,
    is_new_folder,
    move_into,
    read_record,
    refuse_both,
    staging,
    write_json,
)
from curvgraph.reporting.page import picture_files
from curvgraph.reporting.schema import FORMAT_VERSION, TRAINING_COLUMNS
from curvgraph.reporting.tables import write_table
from curvgraph.training.job import INCIDENTAL

_PARTS = ("model", "before", "after", "change", "checkpoints")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.before, self.after, self.change, self.checkpoints = (
            path / part for part in _PARTS
        )

    def check(self, job: dict[str, Any], resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Refuse a folder that the job may not use. Returns the record of the run to resume."""
        refuse_both(resume, overwrite)
        if is_new_folder(self.path):
            return None
        if not holds_record(self.path, FINETUNE_FILE):
            raise CurvgraphError(
                f"{self.path} holds files that are not a fine-tuning run of this version: "
                "choose a new or empty folder."
            )
        record = read_record(self.path, FINETUNE_FILE)
        if overwrite:
            sources = [job[name] for name in ("model", "processor") if job[name]]
            if any(
                Path(source).resolve().is_relative_to(self.path.resolve()) for source in sources
            ):
                raise CurvgraphError(
                    f"--overwrite would delete the model in {self.path}: change --out."
                )
            return None
        if not resume:
            state, how = (
                ("a finished", "") if "results" in record else ("an unfinished", "--resume or ")
            )
            raise CurvgraphError(
                f"{self.path} holds {state} run: pass {how}--overwrite, or change --out."
            )
        for name, value in record["job"].items():
            if name not in INCIDENTAL and job[name] != value:
                raise CurvgraphError(
                    f"The run was started with --{name.replace('_', '-')} {value}, "
                    f"not {job[name]}: resume it with the same options."
                )
        return record

    def start(self, record: dict[str, Any]) -> None:
        self.write_record(record)
        for name in (LOG_FILE, *picture_files(PLOTS)):
            (self.path / name).unlink(missing_ok=True)
        for part in filter(Path.exists, (self.path / part for part in _PARTS)):
            shutil.rmtree(part)

    def write_record(self, record: dict[str, Any]) -> None:
        with staging(self.path, self.path) as stage:
            write_json(stage / FINETUNE_FILE, {"format_version": FORMAT_VERSION} | record)
            move_into(self.path, stage)

    def write_log(self, history: list[dict[str, Any]]) -> None:
        """One row for each step of the Trainer's history, with its evaluation if it had one."""
        rows: dict[int, dict[str, Any]] = {}
        for entry in history:
            if "task_loss" in entry or "eval_loss" in entry:
                exact = {"eval_loss": entry.get("eval_mean_loss", math.nan)}
                rows.setdefault(entry["step"], {}).update(entry | exact)
        table = pd.DataFrame(rows.values(), columns=list(TRAINING_COLUMNS))
        with staging(self.path, self.path) as stage:
            with (stage / LOG_FILE).open("wb") as file:
                write_table(table, file, "csv")
            move_into(self.path, stage)

    def save_model(self, model: Any, processor: Any) -> None:
        with staging(self.path, self.model) as stage:
            model.save_pretrained(stage / "model")
            processor.save_pretrained(stage / "model")
            shutil.rmtree(self.model, ignore_errors=True)
            (stage / "model").replace(self.model)
