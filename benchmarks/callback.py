"""What a default CurvatureCallback adds to a run: its time, over that of the same run's steps.

python benchmarks/callback.py SST-2/train.tsv
"""

import argparse
import csv
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable

import datasets
import pandas as pd
import transformers

import curvgraph as cg


class Stopwatch:
    """Times a callback at each step, through two others that stand before and after it."""

    def __init__(self) -> None:
        self.seconds_by_step: dict[int, float] = defaultdict(float)
        self._started = 0.0

    def around(self, callback: transformers.TrainerCallback) -> list[transformers.TrainerCallback]:
        def start(*_: object, **__: object) -> None:
            self._started = time.perf_counter()

        def stop(
            args: object, state: transformers.TrainerState, control: object, **_: object
        ) -> None:
            self.seconds_by_step[state.global_step] += time.perf_counter() - self._started

        return [_calling("Start", start), callback, _calling("Stop", stop)]


def _calling(class_name: str, hook: Callable[..., None]) -> transformers.TrainerCallback:
    """Make a callback that calls `hook` when training begins, and after each step."""
    methods = dict.fromkeys(("on_train_begin", "on_step_end"), staticmethod(hook))
    return type(class_name, (transformers.TrainerCallback,), methods)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="A TSV file with a column `label` and one of texts.")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8, help="8 is the Trainer's default.")
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.data, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)
    table = table.sample(arguments.steps * arguments.batch_size, random_state=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(table.drop(columns="label").iloc[:, 0].tolist(), truncation=True)
    dataset = datasets.Dataset.from_dict({**tokens, "labels": table.label.tolist()})
    callback = cg.CurvatureCallback(dataset)
    stopwatch = Stopwatch()
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        training_arguments = transformers.TrainingArguments(
            folder,
            max_steps=arguments.steps,
            per_device_train_batch_size=arguments.batch_size,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            training_arguments,
            train_dataset=dataset,
            processing_class=tokenizer,
            callbacks=stopwatch.around(callback),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        total_seconds = trainer.train().metrics["train_runtime"]

    callback_seconds = sum(stopwatch.seconds_by_step.values())
    training_seconds = total_seconds - callback_seconds
    step_seconds = training_seconds / arguments.steps
    measured_steps = callback.history.steps
    first_seconds, *later_seconds = (stopwatch.seconds_by_step[step] for step in measured_steps)
    mean_seconds = statistics.mean(later_seconds)
    steps_between = measured_steps[1]  # The first measurement is at step 0.
    print(
        f"{arguments.steps} steps of {arguments.batch_size} texts on {training_arguments.device}: "
        f"{step_seconds:.3f} s each."
    )
    print(
        f"A measurement takes {mean_seconds:.2f} s, "
        f"and adds {mean_seconds / (steps_between * step_seconds):.1%} to {steps_between} steps."
    )
    print(f"The first also reads the data and loads the solver, in {first_seconds:.2f} s.")
    print(f"All {len(measured_steps)} add {callback_seconds / training_seconds:.1%} to this run.")


if __name__ == "__main__":
    main()
