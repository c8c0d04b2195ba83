"""The one interceptor, through which capture, ablation and variants all reach a model's attention.

Each of them is a `Participant`. An attention module has one `_Interceptor`, however many take part.
At each call it asks them for their `Stages`, and runs those together.
"""

import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from curvgraph.attention.kernels import visible_interface_kernels
from curvgraph.attention.packed_rows import PackedRows
from curvgraph.attention.sites import Site, is_cross_attention, refuse_blocks
from curvgraph.attention.stages import ModuleCall, StageRunner, Stages
from curvgraph.models.runtime import (
    eager_attention,
    in_backward_pass,
    temporary_attribute,
    uncompiled,
)

# A module is listed here for as long as it has a participant.
_INTERCEPTORS: dict[nn.Module, "_Interceptor"] = {}
_interceptors_lock = threading.Lock()


class Participant(ABC):
    """Something that reads or changes a model's attention for the length of a block."""

    needs_eager_attention = False  # Otherwise the model runs its own kernel.

    def __init__(self) -> None:
        self._next_layer: dict[str, int] = {}  # by stack
        self._last_layer: dict[str, int] = {}  # by the module's path
        self.running: dict[int, StageRunner] = {}  # by thread, as torch's modes are

    @abstractmethod
    def stages(self, call: ModuleCall) -> Stages | None:
        """Return what to do during this call of self-attention, or None to take no part in it."""

    def on_cross_attention(self, site: Site) -> None:  # noqa: B027
        """Called in place of `stages` for a module that attends to another sequence."""

    def start_stack(self, stack: str) -> None:
        self._next_layer[stack] = 0

    def count_layer(self, site: Site) -> int:
        """Return this call's layer number. Counting calls suits models that reuse a module too."""
        is_replayed = in_backward_pass() and site.path in self._last_layer
        if not is_replayed:
            self._last_layer[site.path] = max(site.block, self._next_layer.get(site.stack, 0))
            self._next_layer[site.stack] = self._last_layer[site.path] + 1
        return self._last_layer[site.path]

    def stop_running(self, has_returned: bool) -> None:
        runner = self.running.pop(threading.get_ident(), None)
        if runner is not None:
            runner.stop(has_returned)

    @contextmanager
    def attached(self, model: nn.Module, sites: Sequence[Site]) -> Iterator[None]:
        """Take part in every call of these attention modules, for the length of a block."""
        joined: set[nn.Module] = set()

        def start_stack(stack: str, *_: object) -> None:
            self.start_stack(stack)

        def join(site: Site) -> None:
            undo.enter_context(_joining(site, self))
            joined.add(site.module)

        def follow_replacement(site: Site, name: str, parent: nn.Module, _: Any) -> None:
            """Join the new module when BigBird replaces its attention in the middle of a pass."""
            module = getattr(parent, name)
            if module not in joined:
                undo.callback(setattr, parent, name, site.module)
                join(replace(site, module=module))

        self.packed_rows = PackedRows(model, sites)
        with ExitStack() as undo:
            undo.enter_context(uncompiled())
            if self.needs_eager_attention:
                undo.enter_context(eager_attention(model))
            undo.enter_context(visible_interface_kernels(model))
            undo.enter_context(self.packed_rows.attached())
            # Ctrl-C skips a module's last hook, which would have stopped the runner.
            undo.callback(self.stop_running, has_returned=False)
            containers = {site.stack: site.container for site in sites}
            for stack, container in containers.items():
                undo.enter_context(container.register_forward_pre_hook(partial(start_stack, stack)))
            for module in model.modules():
                if hasattr(module, "set_attention_type"):  # BigBird changes it on a short text.
                    setting = temporary_attribute(module, "attention_type", module.attention_type)
                    undo.enter_context(setting)
            for site in sites:
                join(site)
                parent_path, _, name = site.path.rpartition(".")
                parent = model.get_submodule(parent_path)
                if hasattr(parent, "set_attention_type"):
                    follow = partial(follow_replacement, site, name)
                    undo.enter_context(parent.register_forward_pre_hook(follow))
            yield


class _Interceptor:
    """The hooks on one attention module."""

    def __init__(self, module: nn.Module) -> None:
        # Each participant names the module by its path in the model that it was given.
        self.sites: dict[Participant, Site] = {}
        self._parameter_names = list(inspect.signature(module.forward).parameters)
        # Unlike bound methods, functions are shared when the model is copied with its hooks.
        self.hooks = [
            module.register_forward_pre_hook(
                lambda _, args, kwargs: self._before(args, kwargs), with_kwargs=True
            ),
            module.register_forward_hook(
                lambda _, __, output: self._after(output), always_call=True
            ),
        ]

    def _before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        positional = dict(zip(self._parameter_names, args, strict=False))
        arguments = positional | kwargs
        changes: dict[str, Any] = {}
        taking_part: list[tuple[Participant, ModuleCall, Stages]] = []
        for participant, site in self.sites.items():
            participant.stop_running(has_returned=False)
            refuse_blocks(site)
            if is_cross_attention(site.module, arguments):
                participant.on_cross_attention(site)
                continue
            if not changes:
                changes = participant.packed_rows.separated(site, arguments)
            packing = participant.packed_rows.of(site)
            call = ModuleCall(site, arguments | changes, packing.is_real, packing.spans)
            stages = participant.stages(call)
            if stages is not None:
                taking_part.append((participant, call, stages))
        if taking_part:
            participants, calls, all_stages = zip(*taking_part, strict=True)
            runner = StageRunner(calls[0], all_stages)
            for participant in participants:
                participant.running[threading.get_ident()] = runner
            runner.start()
        if changes.keys() & positional.keys():  # A changed argument was passed by position.
            return (*(positional | changes).values(), *args[len(positional) :]), kwargs
        return args, kwargs | changes

    def _after(self, output: Any) -> None:
        for participant in self.sites:
            participant.stop_running(has_returned=output is not None)


@contextmanager
def _joining(site: Site, participant: Participant) -> Iterator[None]:
    """The first participant installs a module's hooks, and the last one removes them."""
    with _interceptors_lock:
        if site.module not in _INTERCEPTORS:
            _INTERCEPTORS[site.module] = _Interceptor(site.module)
        interceptor = _INTERCEPTORS[site.module]
        # This makes a new dictionary, since another thread may be iterating over the old one.
        interceptor.sites = interceptor.sites | {participant: site}
    try:
        yield
    finally:
        with _interceptors_lock:
            interceptor.sites = {
                other: its_site
                for other, its_site in interceptor.sites.items()
                if other is not participant
            }
            if not interceptor.sites:
                del _INTERCEPTORS[site.module]
                for hook in interceptor.hooks:
                    hook.remove()
