"""Running trials, one per core."""

import multiprocessing
import os
import shlex
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from curvgraph_cli.main import main as curvgraph

# Each command runs in a separate process, forked from one that has already done the slow imports.
_FORK_SERVER = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = ["transformers.trainer", "transformers.modeling_layers", "numba", "seaborn"]
# Each process uses one core, and glibc keeps the memory that the next step will ask for again.
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}

Tables = dict[str, pd.DataFrame]


class StudyError(Exception):
    """An error whose message gives the cause and the remedy."""


@dataclass(frozen=True)
class Trial:
    """Some commands of curvgraph, and how their results are read."""

    name: str  # also its folder among the runs
    commands: dict[str, str]  # by the subfolder that each writes; `{here}` is the trial's folder
    read: Callable[[Path], Tables]

    @property
    def recipe(self) -> str:
        """A checksum of the commands, which shows whether they have changed since a run."""
        return f"crc-{zlib.crc32(repr(self.commands).encode()):08x}"

    def arguments(self, step: str) -> list[str]:
        """Return the whole command line of a step."""
        words = shlex.split(self.commands[step].replace("{here}", self.name))
        # A comparison is quick, and cannot be resumed.
        run_flags = ["--overwrite"] if words[0] == "compare" else ["--threads", "1", "--resume"]
        return [*words, "--figures", "none", "--out", f"{self.name}/{step}", *run_flags]


def run_all(trials: Sequence[Trial], runs: Path, jobs: int) -> Iterator[tuple[Trial, float]]:
    """Yield each trial as it ends, with its seconds. One that fails does not stop the others."""
    os.environ.update(_ENVIRONMENT)
    _FORK_SERVER.set_forkserver_preload(_SLOW_IMPORTS)
    pool = ThreadPoolExecutor(jobs)
    failures = []
    try:
        trial_of_future = {pool.submit(_run_trial, trial, runs): trial for trial in trials}
        for future in as_completed(trial_of_future):
            try:
                yield trial_of_future[future], future.result()
            except StudyError as error:
                failures.append(error)
                print(error, file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        raise StudyError(f"{len(failures)} of {len(trials)} trials failed. {failures[0]}")


def _run_trial(trial: Trial, runs: Path) -> float:
    """Run a trial's commands in order, and return the seconds that they took."""
    folder = runs / trial.name
    started = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    for step in trial.commands:
        log = folder / f"{step}.log"
        process = _FORK_SERVER.Process(target=_run_command, args=(trial.arguments(step), runs, log))
        process.start()
        process.join()
        if process.exitcode:
            log_lines = log.read_text().splitlines()
            cause = log_lines[-1].removeprefix("error: ") if log_lines else "no output"
            raise StudyError(f"{trial.name} failed, as {log} shows: {cause}")
    # The checkpoints take up most of a finished run's size.
    for checkpoints in list(folder.rglob("checkpoints")):
        shutil.rmtree(checkpoints)
    return time.monotonic() - started


def _run_command(arguments: list[str], runs: Path, log: Path) -> None:
    """Run one command of curvgraph as the whole of this process, with its output in the log."""
    with log.open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.chdir(runs)
    sys.exit(curvgraph(arguments))
