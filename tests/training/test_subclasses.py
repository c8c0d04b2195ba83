"""The regularizer joins a subclass of Trainer that the user already has."""

import datasets
import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
import tiny
from one_step import PENALTIES, collate, examples, make_model, make_trainer

CLASSIFIER = "bert classifier"


class MeanLoss(transformers.Trainer):
    """This trainer's loss is a mean, which the Trainer divides by the number of micro-batches."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    def compute_loss(self, model, inputs, **_):
        loss = 3 * model(**inputs).loss
        with torch.no_grad():  # It also logs a metric, from a further pass.
            self.metric = model(input_ids=inputs["input_ids"][:, :2]).logits.mean()
        return loss


class SummedLoss(transformers.Trainer):
    """This trainer divides its loss by the number of labels in the whole step itself."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = True

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return 3 * model(**inputs).loss * len(inputs["labels"]) / num_items_in_batch


def by_hand(name, penalty, factor):
    """Return the weights after one plain SGD step on `factor` times the loss, plus the penalty."""
    model = make_model(name).train()
    with cg.Regularizer(model, **PENALTIES[penalty]) as regularizer:
        (factor * model(**collate(examples(name))).loss + regularizer.loss()).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return model.state_dict()


@pytest.mark.parametrize("theirs", [MeanLoss, SummedLoss])
@pytest.mark.parametrize(
    ("penalty", "passes"), [("curvature", 1), ("curvature", 4), ("variance", 1)]
)
def test_the_update_is_their_loss_plus_the_penalty(theirs, penalty, passes, tmp_path):
    class Both(cg.CurvatureTrainer, theirs):
        pass

    split = {"per_device_train_batch_size": 8 // passes, "gradient_accumulation_steps": passes}
    trainer = make_trainer(CLASSIFIER, PENALTIES[penalty], tmp_path, trainer=Both, **split)
    trainer.train()
    assert_close(trainer.model.state_dict(), by_hand(CLASSIFIER, penalty, 3), atol=2e-5, rtol=0)
    entry = trainer.state.log_history[0]
    assert entry["loss"] == pytest.approx(entry["task_loss"] + entry["penalty"], abs=1e-3)


def test_the_wrong_order_of_the_classes_is_named(tmp_path):
    class Both(MeanLoss, cg.CurvatureTrainer):
        pass

    with pytest.raises(cg.CurvgraphError, match="put CurvatureTrainer before"):
        make_trainer(CLASSIFIER, PENALTIES["variance"], tmp_path, trainer=Both).train()


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.quick_cases("True")
def test_trl_trains_as_before_until_the_penalty_has_a_weight(tmp_path, packing):
    trl = pytest.importorskip("trl")

    class Both(cg.CurvatureTrainer, trl.SFTTrainer):
        pass

    def train(kind, **penalty):
        model = tiny.model("llama", transformers.AutoModelForCausalLM, "eager")
        options = {"max_steps": 30, "learning_rate": 2e-2, "logging_steps": 30, "use_cpu": True}
        options |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
        options |= {"bf16": False, "save_strategy": "no", "max_length": 48, "packing": packing}
        transformers.set_seed(0)
        trainer = kind(
            model,
            trl.SFTConfig(str(tmp_path), **options),
            train_dataset=datasets.Dataset.from_list(
                [{"messages": tiny.chat(text, "a dog ran")} for text in tiny.TEXTS * 4]
            ),
            processing_class=tiny.chat_tokenizer(),
            peft_config=peft.LoraConfig(r=2, task_type="CAUSAL_LM"),
            **{"regularizer": cg.Regularizer(model, "curvature", **penalty)} if penalty else {},
        )
        trainer.train()
        return trainer.model.state_dict(), trainer.state.log_history[0]

    expected, plain_log = train(trl.SFTTrainer)
    actual, regularized_log = train(Both, strength=0)
    assert_close(actual, expected, atol=0, rtol=0)
    assert {name: regularized_log[name] for name in plain_log} == plain_log
    _, steered_log = train(Both, target=0.99)
    assert steered_log["curvature"] > regularized_log["curvature"] + 0.01
