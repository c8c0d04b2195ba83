"""What a fine-tuning run records of itself before it trains."""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from curvgraph.finetuning.preparation import Prepared
from curvgraph.finetuning.record import (
    FinetuningPlan,
    Job,
    StartingModel,
    TargetRecord,
    TrainingData,
)
from curvgraph.finetuning.trainer_setup import TaskTrainer
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.inputs.loader import Input
from curvgraph.inputs.sources import checksum
from curvgraph.paths import shown_name
from curvgraph.regularizing.targets import Targets
from curvgraph.runs.model_records import DataRecord
from curvgraph.runs.records import library_versions, now


def content_checksum(inputs: Iterable[Input]) -> str:
    return checksum("".join(example.checksum for example in inputs))


def make_plan(
    prepared: Prepared, trainer: TaskTrainer, targets: Targets | None, profile_edges: EdgeChoice
) -> FinetuningPlan:
    arguments = trainer.args
    source = prepared.train.examples.loader.source
    skipped: list[Any] = [*prepared.train.examples.skipped, *prepared.held_out.examples.skipped]
    return FinetuningPlan(
        created=now(),
        job=Job(**prepared.recorded_options),
        model=StartingModel(name=shown_name(prepared.options.model), checksum=prepared.checksum),
        task=prepared.task,
        revision=prepared.revision,
        classes=prepared.classes,
        steps=arguments.max_steps,
        learning_rate=arguments.learning_rate,
        head_learning_rate=trainer.head_rate,
        targets=None if targets is None else describe_targets(targets),
        profile_edges=profile_edges,
        data=TrainingData(
            train=len(prepared.train),
            held_out=len(prepared.held_out),
            checksum=_token_checksum(prepared.inputs),
            content=content_checksum(prepared.inputs),
            processes=arguments.world_size,
            largest_class_share=_largest_class_share(prepared),
        ),
        source=DataRecord(**source.describe()),
        skipped=skipped,
        notes=prepared.notes,
        versions=library_versions("accelerate"),
    )


def _largest_class_share(prepared: Prepared) -> float | None:
    if not prepared.classes:
        return None
    counts = Counter(repr(example.label) for example in prepared.held_out.examples.inputs)
    return max(counts.values()) / counts.total()


def describe_targets(targets: Targets) -> list[TargetRecord]:
    return [
        TargetRecord(stack=scope.stack, layer=scope.layer, target=target)
        for scope, target in targets.values.items()
    ]


def _token_checksum(inputs: Iterable[Input]) -> int:
    """Return a checksum of the labels and the tokens. An input without tokens gives its name."""
    digest = 0
    for example in inputs:
        ids = example.encoded.arguments.get("input_ids")
        content = example.name if ids is None else ids.tolist()
        digest = zlib.crc32(repr((content, example.label)).encode(), digest)
    return digest
