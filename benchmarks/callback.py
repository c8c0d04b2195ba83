"""What a default CurvatureCallback adds to a run: its time, over that of the same run's steps.

python benchmarks/callback.py SST-2/train.tsv
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict

import datasets
import pandas as pd
import transformers

import curvgraph as cg


class Stopwatch:
    """Two callbacks that stand before and after another, and time it at each step."""

    def __init__(self) -> None:
        self.inside: dict[int, float] = defaultdict(float)
        self._started = 0.0

    def around(self, callback: transformers.TrainerCallback) -> list[transformers.TrainerCallback]:
        def start(*_: object, **__: object) -> None:
            self._started = time.perf_counter()

        def stop(_: object, __: object, state: transformers.TrainerState, *___, **____) -> None:
            self.inside[state.global_step] += time.perf_counter() - self._started

        before, after = (
            type(name, (transformers.TrainerCallback,), {"on_train_begin": own, "on_step_end": own})
            for name, own in (("Start", start), ("Stop", stop))
        )
        return [before(), callback, after()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="A TSV file with a column `label` and one of texts.")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8, help="8 is the Trainer's default.")
    given = parser.parse_args()

    table = pd.read_csv(given.data, sep="\t", quoting=3, keep_default_na=False)
    table = table.sample(given.steps * given.batch_size, random_state=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    tokens = tokenizer(table.drop(columns="label").iloc[:, 0].tolist(), truncation=True)
    dataset = datasets.Dataset.from_dict({**tokens, "labels": table.label.tolist()})
    watch, stopwatch = cg.CurvatureCallback(dataset), Stopwatch()
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(given.model)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=given.steps,
            per_device_train_batch_size=given.batch_size,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=dataset,
            processing_class=tokenizer,
            callbacks=stopwatch.around(watch),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        whole = trainer.train().metrics["train_runtime"]

    inside = sum(stopwatch.inside.values())
    step = (whole - inside) / given.steps
    first, *later = (stopwatch.inside[own] for own in watch.history.steps)
    each, every = statistics.mean(later), watch.history.steps[1]
    print(
        f"{given.steps} steps of {given.batch_size} texts on {arguments.device}: {step:.3f} s each."
    )
    print(
        f"A measurement takes {each:.2f} s, and adds {each / (every * step):.1%} to {every} steps."
    )
    print(f"The first also reads the data and loads the solver, in {first:.2f} s.")
    print(f"All {1 + len(later)} add {inside / (whole - inside):.1%} to this run.")


if __name__ == "__main__":
    main()
