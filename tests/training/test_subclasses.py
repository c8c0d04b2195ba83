"""The regularizer joins a subclass of Trainer that the user already has."""

import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
from one_step import PENALTIES, collate, examples, make_model, make_trainer

CLASSIFIER = "bert classifier"


class MeanLoss(transformers.Trainer):
    """Its loss is a mean, which the Trainer divides by the micro-batches. It also logs a metric."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = 3 * model(**inputs).loss
        with torch.no_grad():
            self.metric = model(input_ids=inputs["input_ids"][:, :2]).logits.mean()
        return loss


class SummedLoss(transformers.Trainer):
    """It divides by the whole step's labels itself."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = True

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return 3 * model(**inputs).loss * len(inputs["labels"]) / num_items_in_batch


def by_hand(name, penalty, factor):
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
