"""The stages of one call of an attention module, and the torch function mode that runs them.

While the module runs, the mode sees each of its torch calls, so no family of models needs code of
its own. A fused kernel is one call, which runs unchanged:

    kernel(queries, keys, values) observe   reads the kernel's arguments, to rebuild the map from
                                  output    may replace each head's output

Eager attention is three calls:

    logits = queries @ keys       keys      may replace the keys
    probabilities = softmax(...)  weights   may replace the map, and how it meets the values
                                  observe   reads the map, whichever one the model goes on with
    probabilities @ values        output    may replace each head's output
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from curvgraph.attention.kernels import SDPA, InterfaceKernel, KernelCall, sdpa_call
from curvgraph.attention.sites import Site
from curvgraph.errors import CurvgraphError
from curvgraph.packing import Span

PRODUCTS = (torch.matmul, torch.bmm, Tensor.matmul, Tensor.__matmul__, Tensor.bmm)
_SOFTMAXES = (nn.functional.softmax, torch.softmax, Tensor.softmax)
_CASTS_AND_RESHAPES = (
    *(Tensor.to, Tensor.type, Tensor.type_as, Tensor.float),
    *(Tensor.view, Tensor.reshape, Tensor.contiguous),
)
_OPERATIONS_THAT_CHANGE_A_MAP = ("mul", "__imul", "masked_fill")
_IN_PLACE_NAME = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|truediv|div|floordiv|mod|pow))__")


class UnprovenMapError(CurvgraphError):
    """A rebuilt map does not give the output of its kernel."""


@dataclass(frozen=True)
class ModuleCall:
    """One call of an attention module."""

    site: Site
    arguments: dict[str, Any]
    is_real: Tensor | None  # (rows, n): false for the batch's padding, if that is known
    spans: tuple[Span, ...]  # the sequences, if the rows are packed

    @property
    def hidden_states(self) -> Tensor:
        return next(value for value in self.arguments.values() if isinstance(value, Tensor))

    @property
    def query_count(self) -> int:
        """The call's last attention is the one that brings the total of queries up to this number.

        Most modules attend once. Qwen2-VL packs its images or their windows into one sequence, and
        attends once for each.
        """
        sequence_ends = self.arguments.get("cu_seqlens")
        return int(sequence_ends[-1]) if isinstance(sequence_ends, Tensor) else 1


class Softmax(NamedTuple):
    """One softmax over the keys, in the shape that the module gave it."""

    logits: Tensor
    probabilities: Tensor
    number: int  # its place among the softmaxes of the module's call, from 0


class Replacement(NamedTuple):
    """The attention that the stage `weights` puts in place of the module's."""

    observed: Callable[[], Softmax]  # gives the new map, if there are observers
    values: Tensor
    # Takes the module's dropout rate and the dtype of its map, and gives the heads' output.
    attend: Callable[[float, torch.dtype], Tensor]


class Outcome(NamedTuple):
    """What an attention module did during a call that has returned."""

    attention_count: int  # how many softmaxes or kernels it ran
    has_met_values: bool  # whether its last map was multiplied by the values in one step


@dataclass(frozen=True, kw_only=True)
class Stages:
    """What one participant does during one call. Any stage may be left out."""

    keys: Callable[[Tensor], Tensor] | None = None
    # Takes the softmax, the keys if they were seen, and the values.
    weights: Callable[[Softmax, Tensor | None, Tensor], Replacement] | None = None
    # Takes the softmax or the kernel's call, and the values if they are wanted and were seen.
    observe: Callable[[Softmax | KernelCall, Tensor | None], None] | None = None
    observes_values: bool = False
    # Takes the product of the map and the values, and the softmax or kernel that it came from.
    output: Callable[[Tensor, Softmax | KernelCall], Tensor] | None = None
    finish: Callable[[Outcome], None] | None = None


class StageRunner(TorchFunctionMode):
    """Runs the stages of all participants during one call of an attention module.

    torch suspends a mode inside its own handler, so it never sees what a stage computes.
    """

    def __init__(self, call: ModuleCall, all_stages: Sequence[Stages]) -> None:
        super().__init__()
        self._call = call
        self._all_stages = all_stages
        replacing = [stages for stages in all_stages if stages.weights is not None]
        if len(replacing) > 1:
            raise CurvgraphError(f"{call.site.path} would run two variants: use one at a time.")
        self._replacing = replacing[0] if replacing else None
        self._attention_count = 0
        self._queries_seen = 0
        self._query_count = call.query_count
        self._is_running = False
        # These describe the attention that is under way, until its map meets the values.
        self._keys: Tensor | None = None
        self._softmax: Softmax | None = None
        self._waiting_observers: list[Stages] = []
        self._map: Tensor | None = None  # the softmax, as the module has cast or reshaped it
        self._dropout_rate = 0.0

    def start(self) -> None:
        self.__enter__()
        self._is_running = True

    def stop(self, has_returned: bool) -> None:
        """End the call. Stopping it again does nothing."""
        if not self._is_running:
            return
        self._is_running = False
        self.__exit__(None, None, None)
        if has_returned:
            self._tell_waiting_observers(values=None)
            has_met_values = self._attention_count > 0 and self._softmax is None
            for stages in self._all_stages:
                if stages.finish is not None:
                    stages.finish(Outcome(self._attention_count, has_met_values))

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is SDPA:
            output = func(*args, **kwargs)
            return self._after_kernel(sdpa_call(output, *args, **kwargs))
        if isinstance(func, InterfaceKernel):
            return self._on_interface_kernel(func, args, kwargs)
        if func in _SOFTMAXES:
            return self._on_softmax(func, args, kwargs)
        if self._replacing is None:
            return self._while_watching(func, args, kwargs)
        return self._while_replacing(self._replacing, func, args, kwargs)

    def _on_interface_kernel(
        self, kernel: InterfaceKernel, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        output, *rest = kernel(*args, **kwargs)
        try:
            call = kernel.describe_call(output, *args, **kwargs)
            return self._after_kernel(call).transpose(1, 2), *rest
        except UnprovenMapError:
            # The function may be written in torch. Its own softmax or kernel can then be watched.
            attention_count = self._attention_count
            with self:
                outputs = kernel.function(*args, **kwargs)
            if self._attention_count == attention_count:
                raise
            return outputs

    def _after_kernel(self, kernel: KernelCall) -> Tensor:
        if self._replacing is not None:
            raise CurvgraphError(
                f"{self._call.site.path} runs a fused kernel, which a variant cannot change: "
                "load the model with attn_implementation='eager'."
            )
        if self._has_seen_all_queries:
            raise CurvgraphError(
                f"{self._call.site.path} runs a fused kernel more than once: load the model with "
                "eager attention (--attn-implementation eager)."
            )
        for stages in self._all_stages:
            if stages.observe is not None:
                stages.observe(kernel, kernel.values if stages.observes_values else None)
        self._attention_count += 1
        self._queries_seen += kernel.queries.shape[-2]
        return self._through_output_stages(kernel.output, kernel)

    def _on_softmax(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        logits: Tensor = args[0] if args else kwargs["input"]
        dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
        self._require_attention_logits(logits, dim)
        probabilities: Tensor = func(*args, **kwargs)
        self._tell_waiting_observers(values=None)
        self._softmax = Softmax(logits, probabilities, self._attention_count)
        self._attention_count += 1
        self._queries_seen += logits.shape[-2]
        if self._replacing is not None:
            self._map = probabilities
            return probabilities
        for stages in self._all_stages:
            if stages.observe is not None and stages.observes_values:
                self._waiting_observers.append(stages)
            elif stages.observe is not None:
                stages.observe(self._softmax, None)
        return probabilities

    def _require_attention_logits(self, logits: Tensor, dim: int | None) -> None:
        path = self._call.site.path
        if self._has_seen_all_queries or logits.ndim < 2 or dim not in (-1, logits.ndim - 1):
            raise CurvgraphError(
                f"{path} does not compute one softmax over its keys: "
                "use a model with plain softmax self-attention."
            )
        if logits.dtype == torch.float16 and not logits.detach().amax(-1).isfinite().all():
            raise CurvgraphError(
                f"The attention logits of {path} overflow in float16 under eager "
                "attention: run the model in bfloat16 or float32."
            )

    @property
    def _has_seen_all_queries(self) -> bool:
        return self._queries_seen >= self._query_count

    # ---- The module computes its own attention ----

    def _while_watching(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        softmax = self._softmax
        if softmax is None:
            return func(*args, **kwargs)
        if func in PRODUCTS:  # The first product after the softmax is that with the values.
            self._tell_waiting_observers(values=args[1] if len(args) > 1 else None)
            return self._through_output_stages(func(*args, **kwargs), softmax)
        if self._waiting_observers and _writes_in_place(func, kwargs):
            # The operation may overwrite the map, so the observers get a copy.
            self._softmax = softmax._replace(probabilities=softmax.probabilities.clone())
        return func(*args, **kwargs)

    def _tell_waiting_observers(self, values: Tensor | None) -> None:
        """Call the observers that have waited to see the values along with the map."""
        waiting = self._waiting_observers
        self._waiting_observers = []
        for stages in waiting:
            assert stages.observe is not None
            assert self._softmax is not None
            stages.observe(self._softmax, values)

    # ---- The stage `weights` replaces the module's attention ----

    def _while_replacing(
        self, replacing: Stages, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if args and self._map is not None and args[0] is self._map:
            if func is nn.functional.dropout:  # Dropout is applied later, to the new map.
                self._dropout_rate = kwargs["p"] if kwargs["training"] else 0.0
                return args[0]
            if func in PRODUCTS:
                return self._replaced_product(replacing, args[0], args[1])
            if func in _CASTS_AND_RESHAPES:
                self._map = func(*args, **kwargs)
                return self._map
            if getattr(func, "__name__", "").rstrip("_") in _OPERATIONS_THAT_CHANGE_A_MAP:
                self._map = None  # The module's attention is then not a plain softmax.
        elif func in PRODUCTS and self._awaits_keys:
            keys = args[1].mT
            self._keys = keys if replacing.keys is None else replacing.keys(keys)
            args = (args[0], self._keys.mT)
        return func(*args, **kwargs)

    @property
    def _awaits_keys(self) -> bool:
        return self._keys is None and self._softmax is None and not self._has_seen_all_queries

    def _replaced_product(self, replacing: Stages, module_map: Tensor, values: Tensor) -> Tensor:
        softmax = self._softmax
        assert softmax is not None
        assert replacing.weights is not None
        replacement = replacing.weights(softmax, self._keys, values)
        observed: Softmax | None = None
        for stages in self._all_stages:
            if stages.observe is not None:
                if observed is None:
                    observed = replacement.observed()
                stages.observe(observed, replacement.values if stages.observes_values else None)
        output = replacement.attend(self._dropout_rate, module_map.dtype)
        output = output.to(values.dtype).reshape(*module_map.shape[:-1], values.shape[-1])
        return self._through_output_stages(output, softmax)

    def _through_output_stages(self, output: Tensor, source: Softmax | KernelCall) -> Tensor:
        self._keys = self._softmax = self._map = None
        for stages in self._all_stages:
            if stages.output is not None:
                output = stages.output(output, source)
        return output


def _writes_in_place(func: Any, kwargs: dict[str, Any]) -> bool:
    has_in_place_name = _IN_PLACE_NAME.fullmatch(getattr(func, "__name__", ""))
    return bool(has_in_place_name or kwargs.get("inplace") or kwargs.get("out") is not None)
