"""All that needs a GPU, within ten minutes and without a network: the tests, and then timings.

    python benchmarks/speed/on_gpu.py

The tests include tests/test_cuda.py, which compares with the CPU and trains in fp16 and bf16. The
timed models are Llamas with random weights in bfloat16, and they read random tokens.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from in_processes import peak_megabytes
from workloads import TIME_AND_MEMORY, Row, beside_peer, table_head, timed

import curvgraph as cg
from curvgraph.parallel import thread_count

_SHARE_FOR_TESTS = 0.4
_MOST_TEST_PROCESSES = 12
_WARM_UP_TOKENS = 1100  # enough to load the kernels for tiles


class _Shape(NamedTuple):
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int


_SHAPES = {
    "135M": _Shape(49_152, 576, 1536, 30, 9, 3),  # that of SmolLM2-135M
    "8B": _Shape(128_256, 4096, 14_336, 32, 32, 8),  # that of Llama 3.1 8B
}
_TRIAL_SHAPE = _Shape(100, 32, 64, 2, 2, 1)


class _Case(NamedTuple):
    work: str  # "profile", or the name of a regularizer
    model: str
    tokens: int

    def __str__(self) -> str:
        work = "A profile of the last layer" if self.work == "profile" else f"A `{self.work}` step"
        return f"{work} of {self.model}, {self.tokens:,} tokens"


# The slowest come last, since a case gets the time that the earlier ones have left over.
_CASES = [
    *(_Case(work, "135M", 1024) for work in ("profile", "variance", "curvature")),
    *(_Case(work, "8B", 4096) for work in ("variance", "curvature", "profile")),
    *(_Case(work, "8B", 32_768) for work in ("variance", "profile")),
]


def _time_and_peak(
    device: torch.device, work: Callable[..., Any], *args: Any
) -> tuple[float, float]:
    """Return the seconds of some work, and the most megabytes that the device held meanwhile."""
    if device.type != "cuda":
        return timed(work, *args).seconds, peak_megabytes()
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    return timed(work, *args).seconds, torch.cuda.max_memory_allocated(device) / 2**20


def _measure(arguments: Namespace, case: _Case) -> Row:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    shape = _TRIAL_SHAPE if arguments.trial else _SHAPES[case.model]
    config = transformers.LlamaConfig(
        **shape._asdict(), max_position_embeddings=case.tokens, use_cache=False
    )
    with arguments.device:
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
        ids = torch.randint(shape.vocab_size, (1, case.tokens))
    if arguments.trial:
        ids = ids[:, : case.tokens // 16]

    if case.work == "profile":
        model.eval()
        plain = torch.no_grad()(model)

        def ours(ids: torch.Tensor) -> None:
            cg.profile(model, {"input_ids": ids}, layers=shape.num_hidden_layers - 1)

    else:
        model.train().gradient_checkpointing_enable({"use_reentrant": False})

        def plain(ids: torch.Tensor, regularizer: Any = None) -> None:
            with regularizer or nullcontext():
                loss = model(ids).last_hidden_state[..., 0].float().square().mean()
                (loss + regularizer.loss() if regularizer else loss).backward()
            model.zero_grad()

        def ours(ids: torch.Tensor) -> None:
            plain(ids, cg.Regularizer(model, case.work))

    figures = []
    for work in (plain, ours):
        work(ids[:, :_WARM_UP_TOKENS])
        figures.append(_time_and_peak(arguments.device, work, ids))
    (plain_seconds, plain_peak), (seconds, peak) = figures
    return beside_peer(str(case), seconds, plain_seconds, seconds / plain_seconds, peak, plain_peak)


def _row_within(seconds: float, arguments: Namespace, case: _Case) -> Row:
    """Measure a case in a process of its own. If it gives no figures, the row says why."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            row = pool.apply_async(_measure, (arguments, case)).get(seconds)
        except multiprocessing.TimeoutError:
            return str(case), f"not finished within {seconds:.0f} s"
        except (cg.CurvgraphError, torch.OutOfMemoryError) as error:
            row = str(case), str(error).splitlines()[0]
        pool.close()  # Otherwise the block's end would kill the process before it cleans up.
        pool.join()
    return row


def _tests_pass(seconds: float, paths: list[str]) -> bool:
    processes = min(thread_count(None), _MOST_TEST_PROCESSES)
    command = [sys.executable, "-m", "pytest", "-q", f"--numprocesses={processes}", *paths]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    checkout = Path(__file__).parents[2]
    try:
        return not subprocess.run(
            command, cwd=checkout, env=environment, timeout=seconds
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"\nThe tests did not finish within {seconds:.0f} s: give more --minutes.")
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tests", nargs="*", help="run only these files of tests")
    parser.add_argument("--minutes", type=float, default=9.5, help="when to stop at the latest")
    parser.add_argument("--trial", action="store_true", help="try this script on a CPU, in small")
    arguments = parser.parse_args()
    if not arguments.trial and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. --trial tries this script without one.")
    arguments.device = torch.device("cpu" if arguments.trial else "cuda")
    deadline = time.monotonic() + 60 * arguments.minutes

    card = "A trial on the CPU, with a tiny model on a sixteenth of the tokens"
    if not arguments.trial:
        card = torch.cuda.get_device_name()
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{card}; {thread_count(None)} CPU cores; {versions}", flush=True)
    tests_pass = _tests_pass(_SHARE_FOR_TESTS * 60 * arguments.minutes, arguments.tests)

    print(f"\n{card}\n{table_head(TIME_AND_MEMORY)}")
    for number, case in enumerate(_CASES):
        seconds = max(deadline - time.monotonic(), 0) / (len(_CASES) - number)
        print(f"| {' | '.join(_row_within(seconds, arguments, case))} |", flush=True)
    sys.exit(0 if tests_pass else 1)


if __name__ == "__main__":
    main()
