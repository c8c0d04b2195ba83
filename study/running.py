"""Running the commands, one per core, so that a second call does only what is left."""

import multiprocessing
import os
import shlex
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from curvgraph_cli.main import main as curvgraph

# Each command has a process of its own, forked from one that has spent the seconds on imports.
_SERVER = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = ["transformers.trainer", "transformers.modeling_layers", "numba", "seaborn"]


class StudyError(Exception):
    """Its message has the cause and the remedy."""


@dataclass(frozen=True)
class Command:
    verb: str
    model: str
    data: Path
    flags: str
    out: Path  # Within the folder of runs, as a trained model is.
    eval_data: Path | None = None

    @property
    def arguments(self) -> list[str]:
        held_out = [] if self.eval_data is None else ["--eval-data", str(self.eval_data)]
        return [
            *(self.verb, self.model, "--data", str(self.data), *held_out, *self.flags.split()),
            *("--threads", "1", "--figures", "none", "--out", str(self.out), "--resume"),
        ]


Chain = list[Command]


def run_all(chains: Sequence[Chain], runs: Path, jobs: int) -> None:
    def run_chain(chain: Chain) -> None:
        for command in chain:
            _run(command, runs)

    os.environ["OMP_NUM_THREADS"] = "1"
    _SERVER.set_forkserver_preload(_SLOW_IMPORTS)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(run_chain, chains))


def _run(command: Command, runs: Path) -> None:
    done, log = (runs / f"{command.out}.{ending}" for ending in ("done", "log"))
    line = shlex.join(["curvgraph", *command.arguments])
    # This only saves time: --resume accepts a finished run, and refuses a changed one.
    if done.exists() and done.read_text() == line and (runs / command.out).exists():
        return
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    process = _SERVER.Process(target=_call, args=(command.arguments, runs, log))
    process.start()
    process.join()
    if process.exitcode:
        last = (log.read_text().splitlines() or ["no output"])[-1]
        raise StudyError(f"{command.out} failed, as {log} shows: {last.removeprefix('error: ')}")
    done.write_text(line)
    print(f"{command.out}: {time.monotonic() - started:.0f} s", flush=True)


def _call(arguments: list[str], runs: Path, log: Path) -> None:
    with log.open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.chdir(runs)
    sys.exit(curvgraph(arguments))
