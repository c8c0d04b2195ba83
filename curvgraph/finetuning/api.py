"""`finetune`, which trains with one seed or with several."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, ParamSpec, Protocol, cast, overload

from curvgraph.finetuning import FINETUNING
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.run import run_finetuning
from curvgraph.finetuning.seeds.result import SeededFineTuning
from curvgraph.finetuning.seeds.run import run_seeds
from curvgraph.finetuning.trainer_setup import join_launcher
from curvgraph.models.runtime import torch_threads
from curvgraph.options.declaring import run_user_file
from curvgraph.parallel import process_group, thread_count
from curvgraph.paths import shown_name
from curvgraph.runs.entry import entry_point
from curvgraph.runs.folder import output_folder

Parameters = ParamSpec("Parameters")

_DATA_OPTIONS = ("data", "eval_data", "follow")


class _Finetune(Protocol[Parameters]):
    """Tells a type checker that the kind of result depends on `seeds`."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *args: Any, seeds: int | str | Iterable[int], **kwargs: Any
    ) -> SeededFineTuning: ...
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> FineTuning: ...


def _typed_by_seeds(function: Callable[Parameters, Any]) -> _Finetune[Parameters]:
    return cast(_Finetune[Parameters], function)


@_typed_by_seeds
@entry_point(FINETUNING, FinetuneOptions)
def finetune(options: FinetuneOptions) -> FineTuning | SeededFineTuning:
    """Fine-tune a model while steering the curvature of its attention.

    A copy is trained, and saved in the subfolder `model` of the run. Under torchrun, every process
    must make this call.

    Args:
        {options}

    Returns:
        A `FineTuning`, with the training log, the profiles before and after, and any control.
        With `seeds`, a `SeededFineTuning`, which has one of those for each seed.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", target=0.7, max_steps=10)
        >>> tuned.training.step.tolist()
        [1, 10]
    """
    out = output_folder(options.out, shown_name(options.model), options.resume)
    threads = thread_count(options.threads, shared=True)
    changes: dict[str, Any] = {"out": out, "threads": threads}
    for name in _DATA_OPTIONS:
        data = getattr(options, name)
        if isinstance(data, Iterator):  # A control or another seed must read it again.
            changes[name] = list(data)
    if options.measures:
        run_user_file(options.measures)
    join_launcher(options)
    with process_group(distributed=True) as processes, torch_threads(threads):
        options = replace(options, **changes)
        if options.seeds is None:
            return run_finetuning(options, processes, out)
        return run_seeds(options, processes)
