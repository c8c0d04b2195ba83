"""What must be measured in a new process: peak memory, and compiling."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from whole_profiles import long_texts

# A process inherits its parent's ru_maxrss, but not this.
_LENGTH = """
import json, re, sys, time, torch, transformers, curvgraph as cg
name, tokens, text = "HuggingFaceTB/SmolLM2-135M-Instruct", int(sys.argv[1]), sys.stdin.read()
model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager", dtype="float32")
batch = transformers.AutoTokenizer.from_pretrained(name)(
    text, truncation=True, max_length=tokens, return_tensors="pt")
assert batch.input_ids.shape[1] == tokens, "The texts are too short."
cg.profile(model, ["A short text first."])
def measure(work):
    start = time.perf_counter()
    work()
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())
    return time.perf_counter() - start, int(peak[1]) / 1024
with torch.no_grad():
    forward = measure(lambda: model(**batch, use_cache=False))
print(json.dumps([*forward, *measure(lambda: cg.profile(model, [text], max_length=tokens))]))
"""
_COMPILING = """
import time, networkx, numpy, curvgraph as cg
cg.ollivier_ricci, cg.graph_curvature
start = time.perf_counter()
cg.ollivier_ricci(numpy.random.default_rng(0).random((70, 70)), cg.GraphSpec(length="log"))
cg.ollivier_ricci(numpy.tri(4))
middle = time.perf_counter()
cg.graph_curvature(networkx.karate_club_graph())
print([middle - start, time.perf_counter() - middle])
"""


def _run(script: str, *arguments: object, **options: Any) -> list[float]:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, text=True, **options))


def lengths(arguments: Namespace) -> Iterator[str]:
    text = " ".join(long_texts(arguments.texts, 64)[:64])
    yield "| Tokens | Forward pass, s | Peak MB | Profile, s | Peak MB |\n|---|---|---|---|---|"
    for tokens in (128, 512, 2048):
        forward, before, profile, after = _run(_LENGTH, tokens, input=text)
        yield f"| {tokens:,} | {forward:.1f} | {before:,.0f} | {profile:.1f} | {after:,.0f} |"


def compiling(_: Namespace) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first", "second"):
            maps, graphs = _run(_COMPILING, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            yield f"The {run} run waits {maps:.1f} s for maps, and {graphs:.1f} s more for graphs."
