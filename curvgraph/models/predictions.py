"""What a model's head says of each input, read from the pass that gives the maps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import Arguments, Encoded
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import CLASSIFIERS, has_random_head
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import setting
from curvgraph.models.task_heads import has_language_head

HeadKind = Literal["class", "classes", "number", "language"]


def head_kind(model: Any) -> HeadKind | None:
    """What the model predicts: one class, several, a number, or the next token."""
    if has_random_head(model):
        return None
    if not any(cls.__name__.endswith(CLASSIFIERS) for cls in type(model).__mro__):
        return "language" if has_language_head(model) else None
    problem, outputs = model.config.problem_type, model.config.num_labels
    if problem == "multi_label_classification":
        return "classes"
    return "number" if outputs == 1 else None if problem == "regression" else "class"


def class_names(model: Any) -> list[str]:
    return [str(model.config.id2label[k]) for k in range(model.config.num_labels)]


@contextmanager
def padding_it_knows(model: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Pad with the model's own pad token, by which a decoder classifier finds a text's end."""
    config = model.config.get_text_config()
    ids, mask = arguments.get("input_ids"), arguments.get("attention_mask")
    if ids is None or mask is None or len(ids) == 1:
        yield arguments
        return
    if (padding := getattr(config, "pad_token_id", None)) is None or padding < 0:
        last = ids.gather(1, mask.sum(1, keepdim=True) - 1).flatten().tolist()
        padding = min(set(range(len(last) + 1)) - set(last))
    with setting(config, "pad_token_id", padding):
        yield arguments | {"input_ids": ids.masked_fill(mask == 0, padding)}


def require_finite_output(output: torch.Tensor) -> None:
    # The sum is quick, but may overflow.
    if not (output.sum().isfinite() or output.isfinite().all()):
        raise CurvgraphError(
            "The model's output is not finite: run it in float32 (--dtype), and check its weights "
            "and the options of its attention."
        )


def classifier_logits(runner: Runner, arguments: Arguments) -> torch.Tensor:
    with padding_it_knows(runner.model, arguments) as padded:
        logits: torch.Tensor = runner.run(padded, with_head=True).logits
    require_finite_output(logits)
    return logits.cpu().double()


def answer_losses(runner: Runner, arguments: Arguments, batch: Sequence[Encoded]) -> list[float]:
    """For each input, the mean cross-entropy of its answer's tokens, or NaN if there are none."""
    tokens, masks = zip(*(own.answer_tokens() for own in batch), strict=True)
    is_answer = pad_sequence([torch.as_tensor(mask) for mask in masks], True)
    is_answer[:, 0] = False  # Nothing predicts the first token.
    targets = pad_sequence(list(tokens), True)[is_answer].split(is_answer.sum(1).tolist())
    parts = zip(logits_at(runner, arguments, is_answer.roll(-1, 1)), targets, strict=True)
    return [cross_entropy(own.float(), wanted.to(own.device)).item() for own, wanted in parts]


def logits_at(
    runner: Runner, arguments: Arguments, places: torch.Tensor, with_gradient: bool = False
) -> Sequence[torch.Tensor]:
    """For each input, a language model's logits at the `places` (inputs, n)."""

    def only_those(_: Any, given: tuple[torch.Tensor, ...]) -> torch.Tensor:
        # The logits of every position would take far more memory than the maps.
        return given[0][places.to(given[0].device)][None]

    with ExitStack() as hooks:
        if (output_layer := runner.model.get_output_embeddings()) is not None:
            hooks.enter_context(output_layer.register_forward_pre_hook(only_those))
        logits: torch.Tensor = runner.run(arguments, True, with_gradient).logits
    require_finite_output(logits.amax(-1))  # A logit of -inf only rules a token out.
    logits = logits[0] if logits.shape[:2] != places.shape else logits[places]
    found: Sequence[torch.Tensor] = logits.split(places.sum(1).tolist())
    return found
