"""The predictions of a model's task head, read from the forward pass that gives the maps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import Arguments, Encoded
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import CLASSIFIERS, has_random_head
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import temporary_attribute
from curvgraph.models.task_heads import has_language_head

HeadKind = Literal["class", "classes", "number", "language"]


def head_kind(model: Any) -> HeadKind | None:
    """What the model predicts: one class, several, a number, or the next token."""
    if has_random_head(model):
        return None
    if not any(cls.__name__.endswith(CLASSIFIERS) for cls in type(model).__mro__):
        return "language" if has_language_head(model) else None
    problem_type = model.config.problem_type
    if problem_type == "multi_label_classification":
        return "classes"
    if model.config.num_labels == 1:
        return "number"
    return None if problem_type == "regression" else "class"


def class_names(model: Any) -> list[str]:
    return [str(model.config.id2label[k]) for k in range(model.config.num_labels)]


@contextmanager
def padded_with_model_token(model: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Pad with the model's own pad token, by which a decoder classifier finds a text's end."""
    config = model.config.get_text_config()
    ids, mask = arguments.get("input_ids"), arguments.get("attention_mask")
    if ids is None or mask is None or len(ids) == 1:
        yield arguments
        return
    pad_token = getattr(config, "pad_token_id", None)
    if pad_token is None or pad_token < 0:
        # Any token will do, provided that no text ends with it.
        last_tokens = ids.gather(1, mask.sum(1, keepdim=True) - 1).flatten().tolist()
        pad_token = min(set(range(len(last_tokens) + 1)) - set(last_tokens))
    with temporary_attribute(config, "pad_token_id", pad_token):
        yield arguments | {"input_ids": ids.masked_fill(mask == 0, pad_token)}


def require_finite_output(output: torch.Tensor) -> None:
    # Checking the sum is quick, but the sum of finite numbers may overflow.
    if not (output.sum().isfinite() or output.isfinite().all()):
        raise CurvgraphError(
            "The model's output is not finite: run it in float32 (--dtype), and check its weights "
            "and the options of its attention."
        )


def classifier_logits(runner: Runner, arguments: Arguments) -> torch.Tensor:
    with padded_with_model_token(runner.model, arguments) as padded:
        logits: torch.Tensor = runner.run(padded, with_head=True).logits
    require_finite_output(logits)
    return logits.cpu().double()


class ScoredTokens(NamedTuple):
    """The tokens of a batch that a language model is scored on."""

    places: torch.Tensor  # (inputs, n): true where the model's output predicts one of them
    targets: list[torch.Tensor]  # for each input, their ids


def next_tokens(batch: Sequence[Encoded], only_answers: bool) -> ScoredTokens:
    """Choose the tokens to score: those of each input's answer, or else all of its tokens."""
    masks, targets = [], []
    for encoded in batch:
        ids, is_answer = encoded.answer_tokens()
        is_scored = (
            torch.tensor(is_answer) if only_answers else torch.ones(len(ids), dtype=torch.bool)
        )
        is_scored[:1] = False  # Nothing predicts the first token.
        masks.append(is_scored)
        targets.append(ids[is_scored])
    return ScoredTokens(pad_sequence(masks, batch_first=True).roll(-1, 1), targets)


def language_losses(runner: Runner, arguments: Arguments, tokens: ScoredTokens) -> list[float]:
    """Return each input's mean cross-entropy on its scored tokens, or NaN if it has none."""
    pairs = zip(logits_at(runner, arguments, tokens.places), tokens.targets, strict=True)
    return [cross_entropy(logits.float(), ids.to(logits.device)).item() for logits, ids in pairs]


def logits_at(
    runner: Runner, arguments: Arguments, places: torch.Tensor, with_gradient: bool = False
) -> Sequence[torch.Tensor]:
    """Return each input's logits at the positions that the mask `places` (inputs, n) marks."""

    def keep_marked_positions(_: Any, layer_inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        # The logits of every position would take far more memory than the maps.
        hidden_states = layer_inputs[0]
        return hidden_states[places.to(hidden_states.device)][None]

    with ExitStack() as hooks:
        output_layer = runner.model.get_output_embeddings()
        if output_layer is not None:
            hooks.enter_context(output_layer.register_forward_pre_hook(keep_marked_positions))
        logits: torch.Tensor = runner.run(
            arguments, with_head=True, with_gradient=with_gradient
        ).logits
    require_finite_output(logits.amax(-1))  # A logit of -inf only rules a token out.
    has_all_positions = logits.shape[:2] == places.shape
    logits = logits[places] if has_all_positions else logits[0]
    logits_by_input: Sequence[torch.Tensor] = logits.split(places.sum(1).tolist())
    return logits_by_input
