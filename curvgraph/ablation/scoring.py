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
    padded_with_model_token,
    require_finite_output,
)
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import at_least_float32

_MASKED_SHARE = 0.15
# For each kind of output, these words complete the sentence "the KL is that of ...".
SCORED = {
    "class": "the predicted classes",
    "classes": "each predicted label",
    "number": "a unit Gaussian about the predicted number",
    "language": "the next tokens",
    "masked": "the masked tokens",
    "states": "Gaussians about the last hidden state",
}


class Problem(NamedTuple):
    """A batch that is ready to be scored: the model's arguments, and the right predictions."""

    arguments: Arguments
    positions: list[int]  # of its inputs in the data
    places: torch.Tensor | None  # (inputs, n): the tokens whose output counts
    targets: list[torch.Tensor | None]  # for each input, the class or token that each row should be


class Scorer:
    """Runs a model on batches, and scores its outputs in the way that suits its task head."""

    def __init__(
        self,
        runner: Runner,
        processor: Any,
        has_answers: bool,
        labels: ClassLabels | None,
        seed: int,
    ) -> None:
        self.runner = runner
        self._labels = labels
        self._has_answers = has_answers
        self._seed = seed
        self._mask_token = getattr(processor, "mask_token_id", None)
        model = runner.model
        self.kind: str = head_kind(model) or "states"
        is_masked = type(model).__name__.endswith("ForMaskedLM") and not has_random_head(model)
        if is_masked and self._mask_token is not None:
            self.kind = "masked"
        elif self.kind == "language" and has_decoder(model) and not has_answers:
            self.kind = "states"

    def problem(self, batch: InputBatch) -> Problem:
        """Prepare a batch for scoring."""
        arguments = self.runner.prepare(batch.arguments)
        positions = [sample.position for sample in batch.inputs]
        if self.kind == "masked":
            return self._masked_problem(batch, arguments, positions)
        if self.kind == "language":
            scored = next_tokens([sample.encoded for sample in batch.inputs], self._has_answers)
            return Problem(arguments, positions, scored.places, list(scored.targets))
        labels = self._labels if self.kind == "class" else None
        truths = [labels.truth(sample.columns) if labels else None for sample in batch.inputs]
        targets = [None if truth is None else torch.tensor(truth) for truth in truths]
        return Problem(arguments, positions, None, targets)

    def _masked_problem(
        self, batch: InputBatch, arguments: Arguments, positions: list[int]
    ) -> Problem:
        """Mask a random share of each input's tokens, which the model must then predict."""
        hidden_tokens, masks = [], []
        for sample in batch.inputs:
            ids, _ = sample.encoded.answer_tokens()
            assert sample.encoded.segments is not None
            words = np.flatnonzero(~sample.encoded.segments[TEMPLATE])
            shuffled = np.random.default_rng((self._seed, sample.position)).permutation(words)
            drawn = shuffled[: max(round(_MASKED_SHARE * len(words)), 1)]
            is_masked = torch.as_tensor(np.isin(np.arange(len(ids)), drawn))
            masks.append(is_masked)
            hidden_tokens.append(ids[is_masked])
        places = pad_sequence(masks, batch_first=True)
        batch_ids = arguments["input_ids"]
        masked = batch_ids.masked_fill(places.to(batch_ids.device), self._mask_token)
        return Problem(arguments | {"input_ids": masked}, positions, places, list(hidden_tokens))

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
            truths, predictions = np.array(pairs).T
            require_plausible_ids(truths, predictions)

    def outputs(self, problem: Problem, with_gradient: bool = False) -> list[torch.Tensor]:
        """Return each input's rows of log-probabilities, logits, numbers or hidden states."""
        runner = self.runner
        arguments = problem.arguments
        if problem.places is not None:
            outputs = list(logits_at(runner, arguments, problem.places, with_gradient))
        elif self.kind == "states":
            states = runner.run(arguments, with_gradient=with_gradient).last_hidden_state
            mask = arguments.get("decoder_attention_mask", arguments.get("attention_mask"))
            outputs = list(states)
            if mask is not None and mask.shape == states.shape[:2]:
                outputs = [tokens[mask[k] > 0] for k, tokens in enumerate(outputs)]
        else:
            with padded_with_model_token(runner.model, arguments) as padded:
                logits = runner.run(padded, with_head=True, with_gradient=with_gradient).logits
                outputs = list(logits[:, None])
        outputs = list(map(at_least_float32, outputs))
        for output in outputs:
            require_finite_output(output)
        if self._predicts_one_class:
            return [output.log_softmax(-1) for output in outputs]
        return outputs

    @property
    def _predicts_one_class(self) -> bool:
        """Whether each row of the output is a distribution over classes or tokens."""
        return self.kind in ("class", "language", "masked")

    def divergence(self, intact: torch.Tensor, ablated: torch.Tensor) -> float:
        """Return one input's KL(intact ‖ ablated), as the mean over its rows, or NaN for none."""
        if self.kind == "classes":  # Each label is a choice between yes and no.
            intact, ablated = (
                torch.stack([logits, 0 * logits], -1).log_softmax(-1)
                for logits in (intact, ablated)
            )
        if self._predicts_one_class or self.kind == "classes":
            return float((intact.exp() * (intact - ablated)).sum(-1).mean().clamp(min=0))
        variance = intact.var(-1, keepdim=True) if self.kind == "states" else 1
        return float(((ablated - intact) ** 2 / variance).mean() / 2)

    def shift(self, intact: torch.Tensor, ablated: torch.Tensor) -> float:
        """Measure how far one input's output has moved, by a number that few inputs estimate well.

        A classifier's KL is no such number: it comes almost wholly from its doubtful inputs.
        """
        if self.kind == "class":
            return float((ablated - intact).var())
        if self.kind == "classes":
            return float((ablated - intact).square().mean())
        return self.divergence(intact, ablated)

    def task_scores(self, output: torch.Tensor, target: torch.Tensor | None) -> tuple[float, float]:
        """Return one input's cross-entropy and accuracy, which are NaN if it has no target."""
        if target is None:
            return np.nan, np.nan
        target = target.to(output.device)
        loss = _cross_entropy(output, target)
        accuracy = (output.argmax(-1) == target).float().mean()
        return float(loss), float(accuracy)

    def loss(
        self, output: torch.Tensor, target: torch.Tensor | None, position: int
    ) -> torch.Tensor:
        """Return the number that gradient importance differentiates.

        That is the task's loss. If the input has no label, the model's prediction stands for it.
        An output without classes has no loss, so a random projection of it is taken.
        """
        if self._predicts_one_class:
            target = output.argmax(-1) if target is None else target.to(output.device)
            return _cross_entropy(output, target)
        signs = np.random.default_rng((self._seed, position)).choice([-1.0, 1.0], output.shape)
        return (output * torch.as_tensor(signs, dtype=output.dtype).to(output.device)).mean()


def _cross_entropy(log_probabilities: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return -log_probabilities.gather(1, target[:, None]).mean()
