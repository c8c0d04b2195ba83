import gc
import os
import re
import socket
import subprocess
import sys
from collections import defaultdict

import pytest
from hypothesis import settings

import tiny
from curvgraph.measures.registry import MEASURES
from curvgraph.profiling import warming_up

# An encoder, a decoder, an encoder-decoder and a vision model.
QUICK_FAMILIES = ("bert", "llama", "t5", "vit")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Otherwise the first test of a process would get the note about compiling.
warming_up._is_compiled.set()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torchrun" in getattr(item, "fixturenames", ()) or "_kill" in item.name:
            item.add_marker("processes")
    cases_by_test = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec"):
            cases_by_test[item.function].append(item)
    for cases in cases_by_test.values():
        for case in _further_cases(cases):
            case.add_marker("sweep")


def _further_cases(cases):
    """The cases of one test that `make test` leaves to `make test-sweeps`."""
    if marker := cases[0].get_closest_marker("quick_cases"):
        return [case for case in cases if not re.search(marker.args[0], case.callspec.id)]
    families = [case.callspec.params.get("family") for case in cases]
    if len(set(families)) < 10:
        return []
    return [case for case in cases if case.callspec.params["family"] not in QUICK_FAMILIES]


@pytest.fixture(autouse=True, scope="module")
def _cheap_garbage_collection():
    # The Trainer collects garbage at every start, and would scan all that is imported each time.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _cache_of_its_own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("curvgraph.runs.locations._cache_folder", lambda: folder)
        yield


@pytest.fixture(autouse=True, scope="session")
def _output_without_line_breaks():
    """A summary is wrapped if COLUMNS is set, as it is by a shell or by importing readline."""
    os.environ.pop("COLUMNS", None)
    os.unsetenv("COLUMNS")  # Readline bypasses os.environ, but subprocesses would inherit it.


@pytest.fixture(autouse=True)
def _offline(request, monkeypatch):
    """Only the tests of real checkpoints may reach the hub."""
    if not request.node.get_closest_marker("checkpoints"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(autouse=True)
def _registered_measures_end_with_the_test():
    before = dict(MEASURES)
    yield
    MEASURES.clear()
    MEASURES.update(before)


def _saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return os.fspath(folder)


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    return _saved(tmp_path_factory.mktemp("bert"), tiny.model("bert"), tiny.tokenizer())


@pytest.fixture(scope="session")
def vit_folder(tmp_path_factory):
    return _saved(tmp_path_factory.mktemp("vit"), tiny.model("vit"), tiny.image_processor())


@pytest.fixture(scope="session")
def torchrun():
    """Runs Python with these arguments as two processes on loopback."""

    def run(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
        launcher += f" --master-port {port}"
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, *launcher.split(), *map(str, arguments)]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr[-4000:]
        return result.stdout

    return run
