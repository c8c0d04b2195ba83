"""Reading and replacing the output of single heads, with no code for any model family."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import nn

from curvgraph.attention.eager_maps import read_softmax
from curvgraph.attention.interceptor import Participant
from curvgraph.attention.kernels import KernelCall
from curvgraph.attention.rebuilt_maps import kernel_visibility
from curvgraph.attention.selection import find_heads
from curvgraph.attention.sites import (
    Site,
    find_sites,
    head_count,
    layer_sites,
    require_module,
)
from curvgraph.attention.stages import ModuleCall, Outcome, Softmax, Stages
from curvgraph.columns import Head, Layer
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.models.runtime import evaluating, temporary_attribute
from curvgraph.options.declaring import checked
from curvgraph.options.values import read_heads

# Such a function takes a layer's head outputs (batch, heads, n, d) and a function that gives the
# mask of real tokens (batch, n). It returns the outputs that the model goes on with.
OnOutput = Callable[[Layer, Site, torch.Tensor, Callable[[], torch.Tensor]], torch.Tensor]


class _HeadOutputs(Participant):
    def __init__(self, on_output: OnOutput) -> None:
        super().__init__()
        self.on_output = on_output

    def stages(self, call: ModuleCall) -> Stages:
        site = call.site
        layer = self.count_layer(site)

        def output(product: torch.Tensor, source: Softmax | KernelCall) -> torch.Tensor:
            def token_mask() -> torch.Tensor:
                if isinstance(source, KernelCall):
                    return kernel_visibility(call, source).token_mask
                return read_softmax(call, layer, source).token_mask

            hidden_states = call.hidden_states
            outputs = product
            if product.ndim == 3:  # The module has folded its heads into the batch.
                outputs = product.unflatten(0, (len(hidden_states), -1))
            elif hidden_states.shape[:-1] == (len(product), 1):
                # For one new token, SDPA may take a group's heads as the queries of one head.
                outputs = product.reshape(len(product), -1, 1, product.shape[-1])
            return self.on_output((site.stack, layer), site, outputs, token_mask).reshape_as(
                product
            )

        def finish(outcome: Outcome) -> None:
            if outcome.attention_count and not outcome.has_met_values:
                raise CurvgraphError(
                    f"{site.path} does not multiply its map by its values in one product, "
                    "so its heads cannot be ablated: use another model."
                )

        return Stages(output=output, finish=finish)


@contextmanager
def head_outputs(model: nn.Module, on_output: OnOutput) -> Iterator[None]:
    """Pass the outputs of each layer's heads through `on_output`, before they are joined."""
    with _HeadOutputs(on_output).attached(model, find_sites(model)):
        yield


class MeanOutputs:
    """An `OnOutput` that changes nothing, and averages each head's output over the real tokens."""

    def __init__(self) -> None:
        self._sums: dict[Layer, Any] = {}
        self._counts: dict[Layer, int] = {}

    def __call__(
        self, layer: Layer, _: Site, outputs: torch.Tensor, token_mask: Callable[[], torch.Tensor]
    ) -> torch.Tensor:
        real_outputs = outputs.detach().transpose(1, 2)[token_mask()]
        self._sums[layer] = self._sums.get(layer, 0) + real_outputs.float().sum(0).cpu().double()
        self._counts[layer] = self._counts.get(layer, 0) + len(real_outputs)
        return outputs

    def means(self) -> dict[Layer, torch.Tensor]:
        """Return a tensor (heads, d) for each layer, in the order in which the layers ran."""
        return {layer: total / self._counts[layer] for layer, total in self._sums.items()}


def gated(gates: Mapping[Layer, torch.Tensor], means: Mapping[Layer, torch.Tensor]) -> OnOutput:
    """Make an `OnOutput` that blends each head's output with its mean, by the head's gate.

    A gate of 1 keeps the output. A gate of 0 gives the mean, or zero if there are no `means`.
    A layer's gates have the shape (heads,), or (inputs, heads).
    """

    def on_output(layer: Layer, _: Site, outputs: torch.Tensor, __: Any) -> torch.Tensor:
        if layer not in gates:
            return outputs
        layer_gates = gates[layer].to(outputs).reshape(-1, outputs.shape[1], 1, 1)
        # An input may have many windows, and each of them is a row of the outputs.
        layer_gates = layer_gates.repeat_interleave(len(outputs) // len(layer_gates), 0)
        fill = means[layer][:, None].to(outputs) if means else outputs.new_zeros(())
        return torch.lerp(fill, outputs, layer_gates)

    return on_output


def gates_without(heads: Iterable[Head], counts: Mapping[Layer, int]) -> dict[Layer, torch.Tensor]:
    """Make gates that are 0 for these `heads`, and 1 for the other heads of their layers."""
    gates: dict[Layer, torch.Tensor] = {}
    for stack, layer, head in heads:
        gates.setdefault((stack, layer), torch.ones(counts[stack, layer]))[head] = 0
    return gates


@contextmanager
def ablate_heads(
    model: nn.Module,
    heads: Any,
    calibration: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    *,
    replacement: Literal["mean", "zero"] = "mean",
) -> Iterator[None]:
    """Replace the output of some heads inside a `with` block, and restore the model afterwards.

    Args:
        model: A transformers model, wrapped or not. It keeps its own attention kernel.
        heads: Pairs (layer, head), or a text such as `"3.7,5.0"`. If the model has several stacks,
            put the stack first, as in `("decoder", 3, 7)`.
        calibration: One or more batches of the model's arguments, on which the means are taken.
        replacement: Each head's `"mean"` output on those batches, or `"zero"`.

    Returns:
        A context manager. Gradients flow inside it, and generation may use its cache. The weights
        do not change, so `save_pretrained` is refused.

    Example:
        >>> with cg.ablate_heads(model, [(1, 0)], calibration=batch):
        ...     output = model(**batch)
    """
    require_module(model, "ablate_heads")
    inner = pretrained_part(model)
    named_heads = read_heads("heads", heads)
    means: dict[Layer, torch.Tensor] = {}
    if checked("replacement", replacement, Literal["mean", "zero"]) == "mean":
        batches = [calibration] if isinstance(calibration, Mapping) else calibration or ()
        averaging = MeanOutputs()
        with head_outputs(inner, averaging), evaluating(model), torch.no_grad():
            for batch in batches:
                model(**batch)
        means = averaging.means()
        if not means:
            raise CurvgraphError(
                "A head's mean needs inputs: pass calibration=batch, or replacement='zero'."
            )
        counts = {layer: len(head_means) for layer, head_means in means.items()}
    else:
        sites = layer_sites(inner, find_sites(inner))
        counts = {layer: head_count(site) for layer, site in sites.items()}
    gates = gates_without(find_heads(named_heads, counts), counts)
    with head_outputs(inner, gated(gates, means)), ExitStack() as undo:
        for module in model.modules():
            if hasattr(type(module), "save_pretrained"):
                undo.enter_context(temporary_attribute(module, "save_pretrained", _refuse_to_save))
        yield


def _refuse_to_save(*_: Any, **__: Any) -> None:
    raise CurvgraphError(
        "ablate_heads changes no weight, so the saved model would have all its heads: save it "
        "outside the block, and use ablate_heads again after loading it."
    )
