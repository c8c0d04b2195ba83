import threading

import curvgraph as cg
import tiny
from curvgraph.profiling import warming_up
from curvgraph.runs import setup


def test_the_solver_compiles_while_the_model_loads_and_only_the_first_run_waits(
    bert_folder, monkeypatch, caplog
):
    has_begun, may_end = threading.Event(), threading.Event()
    use_kernels, load_model = warming_up._use_kernels, setup.load_model

    def slow_kernels():
        has_begun.set()
        assert may_end.wait(60)
        yield from use_kernels()

    def load_meanwhile(*arguments):
        assert has_begun.wait(60)
        return load_model(*arguments)

    monkeypatch.setattr(warming_up, "_is_compiled", threading.Event())
    monkeypatch.setattr(warming_up, "_SECONDS_BEFORE_NOTE", 0)
    monkeypatch.setattr(warming_up, "_use_kernels", slow_kernels)
    monkeypatch.setattr(setup, "load_model", load_meanwhile)
    monkeypatch.setattr(caplog.handler, "filters", [lambda _: may_end.set() or True])
    for _ in range(2):
        cg.profile(bert_folder, tiny.TEXTS)
        assert warming_up._is_compiled.is_set()
    assert caplog.text.count("waiting for the solver to compile") == 1
