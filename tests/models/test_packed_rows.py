"""A packed row gives the same results as the padded batch of its sequences."""

import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.packing import Span, packed_spans

ROWS = [{"input_ids": ids} for ids in tiny.tokenizer()(tiny.TEXTS).input_ids]
PADDED = tiny.batch("llama")
IS_REAL = PADDED["attention_mask"].bool()


def packed(rows=ROWS, **options):
    """Return a batch in which the sequences are packed into one row."""
    batch = transformers.DataCollatorWithFlattening(**options)(rows)
    return {name: argument for name, argument in batch.items() if name != "labels"}


def model_of(family):
    return tiny.vision_language_model()[0].model if family == "llava" else tiny.model(family)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "llava", "modernbert", "bert"])
@pytest.mark.parametrize("extras", [{}, {"attention_mask": torch.ones(1, 24, dtype=int)}])
def test_the_sequences_never_see_each_other(family, extras):
    model = model_of(family)
    maps = []
    with cg.capture(model, maps.append):
        together = model(**packed(), **extras).last_hidden_state[0]
        apart = model(**PADDED).last_hidden_state[IS_REAL]
    assert_close(together, apart, atol=1e-4, rtol=0)
    assert maps[0].sequences == ((0, 0, 11), (0, 11, 16), (0, 16, 24))
    unpacked, padded = maps[1].unpacked(), maps[3]
    assert torch.equal(unpacked.allowed, padded.allowed)
    assert_close(
        unpacked.probabilities, padded.probabilities * padded.allowed[:, None], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(
    "changed",
    [
        lambda model: cg.ablate_heads(model, [(0, 0)], replacement="zero"),
        lambda model: cg.vary_attention(model, "twicing"),
    ],
)
def test_nor_do_they_under_an_ablation_or_a_variant(changed):
    model = tiny.model("llama")
    with changed(model):
        together, apart = (model(**batch).last_hidden_state for batch in (packed(), PADDED))
    assert_close(together[0], apart[IS_REAL], atol=1e-4, rtol=0)


def penalty_and_gradient(model, batch, kind):
    model.zero_grad()
    with cg.Regularizer(model, kind, threads=1) as regularizer:
        model(**batch)
        penalty = regularizer.loss()
        penalty.backward()
    gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    return penalty, torch.cat(gradients)


@pytest.mark.parametrize("kind", ["variance", "curvature", "curvature-variance"])
@pytest.mark.parametrize(
    ("family", "recomputes"), [("llama", False), ("modernbert", False), ("llama", True)]
)
def test_the_penalty_and_its_gradient_are_the_padded_batchs(kind, family, recomputes):
    model = tiny.model(family).train()
    if recomputes:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    expected = penalty_and_gradient(model, PADDED, kind)
    _, gradient = expected
    assert gradient.abs().max() > 1e-4
    filled = {name: torch.nn.functional.pad(tensor, (0, 3)) for name, tensor in packed().items()}
    for batch in (packed(), packed(return_flash_attn_kwargs=True), filled):
        assert_close(penalty_and_gradient(model, batch, kind), expected, atol=1e-4, rtol=1e-2)


def test_accumulated_rows_weigh_as_much_as_their_sequences(tmp_path):
    def trained(dataset, collator, size, accumulated):
        model = tiny.language_model()
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=1,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=accumulated,
            optim="sgd",
            learning_rate=0.1,
            use_cpu=True,
            remove_unused_columns=False,
            save_strategy="no",
        )
        regularizer = cg.Regularizer(model, "curvature", strength=5, threads=1)
        cg.CurvatureTrainer(model, arguments, collator, dataset, regularizer=regularizer).train()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    def flattened(items):
        return transformers.DataCollatorWithFlattening()(items[0]["rows"])

    def padded(_):
        return PADDED | {"labels": PADDED["input_ids"].masked_fill(~IS_REAL, -100)}

    together = trained([{"rows": ROWS[:2]}, {"rows": ROWS[2:]}], flattened, 1, 2)
    assert_close(together, trained(ROWS, padded, 3, 1), atol=1e-5, rtol=0)


def test_padding_is_not_packing():
    batch = tiny.batch("llama", padding_side="left")
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    assert packed_spans(batch | {"position_ids": positions}) == []
    assert packed_spans(packed(ROWS[:1])) == []
    assert packed_spans(packed(ROWS[1:])) == [Span(0, 0, 5), Span(0, 5, 13)]


def test_a_callers_own_mask_is_left_as_it_is():
    model = tiny.model("llama", attention="eager")
    maps = []
    batch = packed() | {"attention_mask": torch.full((1, 1, 24, 24), -1e9).triu(1)}
    expected = model(**batch).last_hidden_state
    with cg.capture(model, maps.append):
        assert torch.equal(model(**batch).last_hidden_state, expected)
    assert maps[0].sequences == ()


def test_checkpointing_refuses_to_mix_up_two_packings():
    model = tiny.model("llama").train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    with cg.capture(model, id):
        loss = sum(model(**packed(rows)).last_hidden_state.sum() for rows in (ROWS, ROWS[::-1]))
        with pytest.raises(cg.CurvgraphError, match="after each pass"):
            loss.backward()
