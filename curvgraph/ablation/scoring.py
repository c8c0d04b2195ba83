"""A model's predictions on a batch, and how far they move from those of the intact model."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import TEMPLATE, Arguments
from curvgraph.inputs.labels import ClassLabels, require_plausible_ids
from curvgraph.inputs.loader import InputBatch
from curvgraph.models.loading import has_decoder, has_random_head
from curvgraph.models.predictions import (
    head_kind,
    logits_at,
    next_tokens,
    padding_it_knows,
    require_finite_output,
)
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import precise

_MASKED_SHARE = 0.15
# What is compared, in words that end "the KL is that of ...".
SCORED = {
    "class": "the predicted classes",
    "classes": "each predicted label",
    "number": "a unit Gaussian about the predicted number",
    "language": "the next tokens",
    "masked": "the masked tokens",
    "states": "Gaussians about the last hidden state",
}


class Problem(NamedTuple):
    """A batch as it is scored."""

    arguments: Arguments
    positions: list[int]  # of its inputs in the data
    places: torch.Tensor | None  # (inputs, n): the tokens whose output counts
    targets: list[torch.Tensor | None]  # for each input, the class or token that each row should be


class Scorer:
    def __init__(
        self,
        runner: Runner,
        processor: Any,
        has_answers: bool,
        labels: ClassLabels | None,
        seed: int,
    ) -> None:
        self.runner, self._labels, self._has_answers, self._seed = runner, labels, has_answers, seed
        model, self._mask_token = runner.model, getattr(processor, "mask_token_id", None)
        self.kind: str = head_kind(model) or "states"
        is_masked = type(model).__name__.endswith("ForMaskedLM") and not has_random_head(model)
        if is_masked and self._mask_token is not None:
            self.kind = "masked"
        elif self.kind == "language" and has_decoder(model) and not has_answers:
            self.kind = "states"

    def problem(self, batch: InputBatch) -> Problem:
        arguments = self.runner.prepare(batch.arguments)
        positions = [own.position for own in batch.inputs]
        if self.kind not in ("language", "masked"):
            labels = self._labels if self.kind == "class" else None
            truths = [labels.truth(own.columns) if labels else None for own in batch.inputs]
            targets = [None if own is None else torch.tensor(own) for own in truths]
            return Problem(arguments, positions, None, targets)
        if self.kind == "language":
            scored = next_tokens([entry.encoded for entry in batch.inputs], self._has_answers)
            return Problem(arguments, positions, scored.places, list(scored.targets))
        tokens, masks = [], []
        for entry in batch.inputs:
            ids, _ = entry.encoded.answer_tokens()
            assert entry.encoded.segments is not None
            words = np.flatnonzero(~entry.encoded.segments[TEMPLATE])
            shuffled = np.random.default_rng((self._seed, entry.position)).permutation(words)
            drawn = shuffled[: max(round(_MASKED_SHARE * len(words)), 1)]
            masks.append(torch.as_tensor(np.isin(np.arange(len(ids)), drawn)))
            tokens.append(ids[masks[-1]])
        places = pad_sequence(masks, True)
        ids = arguments["input_ids"]
        masked = ids.masked_fill(places.to(ids.device), self._mask_token)
        return Problem(arguments | {"input_ids": masked}, positions, places, list(tokens))

    def require_plausible_labels(self, problems: Iterable[Problem]) -> None:
        """Refuse numeric labels that are evidently not the model's ids, before they are scored."""
        if not (self._labels and self._labels.has_ids):
            return
        pairs = [
            (int(target), int(output.argmax()))
            for problem in problems
            for target, output in zip(problem.targets, self.outputs(problem), strict=True)
            if target is not None
        ]
        if pairs:
            require_plausible_ids(*np.array(pairs).T)

    def outputs(self, problem: Problem, with_gradient: bool = False) -> list[torch.Tensor]:
        """For each input, rows of log-probabilities, of logits, of numbers or of hidden states."""
        runner, arguments = self.runner, problem.arguments
        if problem.places is not None:
            found = list(logits_at(runner, arguments, problem.places, with_gradient))
        elif self.kind == "states":
            states = runner.run(arguments, with_gradient=with_gradient).last_hidden_state
            mask = arguments.get("decoder_attention_mask", arguments.get("attention_mask"))
            found = list(states)
            if mask is not None and mask.shape == states.shape[:2]:
                found = [own[mask[k] > 0] for k, own in enumerate(found)]
        else:
            with padding_it_knows(runner.model, arguments) as padded:
                found = list(runner.run(padded, True, with_gradient).logits[:, None])
        found = list(map(precise, found))
        for output in found:
            require_finite_output(output)
        return [own.log_softmax(-1) for own in found] if self._has_classes else found

    @property
    def _has_classes(self) -> bool:
        return self.kind in ("class", "language", "masked")

    def divergence(self, intact: torch.Tensor, found: torch.Tensor) -> float:
        """KL(intact ‖ found) of one input, as the mean over its rows. NaN if it has none."""
        if self.kind == "classes":
            intact, found = (
                torch.stack([own, 0 * own], -1).log_softmax(-1) for own in (intact, found)
            )
        if self._has_classes or self.kind == "classes":
            return float((intact.exp() * (intact - found)).sum(-1).mean().clamp(min=0))
        spread = intact.var(-1, keepdim=True) if self.kind == "states" else 1
        return float(((found - intact) ** 2 / spread).mean() / 2)

    def shift(self, intact: torch.Tensor, found: torch.Tensor) -> float:
        """How far one input's output has moved, by a number that a few inputs estimate well.

        A classifier's KL is no such number: it comes almost wholly from its doubtful inputs.
        """
        if self.kind == "class":
            return float((found - intact).var())
        if self.kind == "classes":
            return float((found - intact).square().mean())
        return self.divergence(intact, found)

    def task_scores(self, found: torch.Tensor, target: torch.Tensor | None) -> tuple[float, float]:
        """One input's cross-entropy and accuracy, if it has a target."""
        if target is None:
            return np.nan, np.nan
        target = target.to(found.device)
        return float(_loss(found, target)), float((found.argmax(-1) == target).float().mean())

    def loss(self, found: torch.Tensor, target: torch.Tensor | None, position: int) -> torch.Tensor:
        """What gradient importance differentiates: the task's loss, against the model's own
        prediction if there is no label; or without classes a random projection of the output.
        """
        if self._has_classes:
            return _loss(found, found.argmax(-1) if target is None else target.to(found.device))
        signs = np.random.default_rng((self._seed, position)).choice([-1.0, 1.0], found.shape)
        return (found * torch.as_tensor(signs, dtype=found.dtype).to(found.device)).mean()


def _loss(log_probabilities: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return -log_probabilities.gather(1, target[:, None]).mean()
