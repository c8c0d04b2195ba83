"""One SGD step of each kind of model and penalty. Under torchrun, this file saves the weights."""

import sys
import tempfile
from itertools import product

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import curvgraph as cg
import tiny

MODELS = {
    "bert classifier": ("bert", transformers.AutoModelForSequenceClassification),
    "bert masked": ("bert", transformers.AutoModelForMaskedLM),
    "gpt2": ("gpt2", transformers.AutoModelForCausalLM),
    "llama": ("llama", transformers.AutoModelForCausalLM),
    "t5": ("t5", transformers.AutoModelForSeq2SeqLM),
}
PENALTIES = {
    "none": None,
    "variance": {"kind": "variance", "a": 20},
    "curvature": {"kind": "curvature", "strength": 0.3},
    "curvature-variance": {"kind": "curvature-variance", "direction": "raise", "a": 5},
}
CASES = list(product(MODELS, PENALTIES))


def make_model(name, dropout=False):
    model = tiny.model(*MODELS[name], attention="eager")
    if not dropout:
        for module in model.modules():
            for attribute in ("p", "dropout"):
                if isinstance(getattr(module, attribute, None), float):
                    setattr(module, attribute, 0.0)
    return model


def examples(name):
    """Return rows of unequal lengths, so that micro-batches have unequal numbers of labels."""
    generator = torch.Generator().manual_seed(0)
    rows = []
    for length in range(3, 11):
        ids = torch.randint(5, len(tiny.VOCABULARY), (length,), generator=generator)
        labels = ids.masked_fill(ids % 3 > 0, -100) if "masked" in name else ids
        rows.append({"input_ids": ids, "labels": ids[0] % 2 if "classifier" in name else labels})
    return rows


def collate(rows):
    ids, labels = ([row[name] for row in rows] for name in ("input_ids", "labels"))
    padded = pad_sequence(ids, batch_first=True, padding_value=1)
    if labels[0].ndim > 0:
        labels = pad_sequence(labels, batch_first=True, padding_value=-100)
    else:
        labels = torch.stack(labels)
    return {"input_ids": padded, "attention_mask": (padded != 1).long(), "labels": labels}


def make_trainer(name, penalty, folder, model=None, trainer=cg.CurvatureTrainer, **changes):
    model = model or make_model(name)
    arguments = {"max_steps": 1, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    arguments |= {"lr_scheduler_type": "constant", "save_strategy": "no", "logging_steps": 1}
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, **arguments | changes
    )
    extra = {"regularizer": cg.Regularizer(model, threads=1, **penalty)} if penalty else {}
    return trainer(model, arguments, collate, examples(name), **extra)


def step(name, penalty, batch_size, accumulate):
    """Return the weights after one training step."""
    with tempfile.TemporaryDirectory() as folder:
        split = {
            "per_device_train_batch_size": batch_size,
            "gradient_accumulation_steps": accumulate,
        }
        trainer = make_trainer(name, PENALTIES[penalty], folder, **split)
        trainer.train()
    return trainer.model.state_dict()


def sinks_after_a_step(batch_size):
    """Return the sink mass at which each head's limit starts."""
    with tempfile.TemporaryDirectory() as folder:
        penalty = PENALTIES["curvature"]
        trainer = make_trainer("gpt2", penalty, folder, per_device_train_batch_size=batch_size)
        trainer.train()
    heads = trainer.regularizer.state_dict()["sinks"]["heads"]
    return {name: head["at_start"] for name, head in heads.items()}


if __name__ == "__main__":
    weights = {(*case, size): step(*case, size, 4 // size) for case in CASES for size in (4, 2)}
    sinks = sinks_after_a_step(4)
    if torch.distributed.get_rank() == 0:
        torch.save((weights, sinks), sys.argv[1])
    torch.distributed.destroy_process_group()
