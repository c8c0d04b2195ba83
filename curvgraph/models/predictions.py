"""What a model's head says of each input, read from the pass that gives the maps."""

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


class ScoredTokens(NamedTuple):
    """The tokens of a batch that a language model is scored on."""

    places: torch.Tensor  # (inputs, n): true where the model's output predicts one of them
    targets: list[torch.Tensor]  # for each input, their ids


def next_tokens(batch: Sequence[Encoded], only_answers: bool) -> ScoredTokens:
    """The tokens of each input's answer, or else all of its tokens."""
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
    """For each input, the mean cross-entropy of its scored tokens, or NaN if there are none."""
    pairs = zip(logits_at(runner, arguments, tokens.places), tokens.targets, strict=True)
    return [cross_entropy(logits.float(), ids.to(logits.device)).item() for logits, ids in pairs]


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
