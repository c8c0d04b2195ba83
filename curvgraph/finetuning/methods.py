"""The methods paragraph of a fine-tuning run."""

from curvgraph.attention.selection import Selection
from curvgraph.finetuning.record import FinetuningRecord, Job
from curvgraph.profiling.methods import describe_graph
from curvgraph.profiling.record import ProfileSummary
from curvgraph.regularizing.options import DEFAULT_STRENGTHS, FREE_SINK_GROWTH
from curvgraph.reporting.phrases import as_ranges, counted, head_addresses
from curvgraph.runs.methods import JACKKNIFE_INTERVALS

_AGAINST_SINKS = (
    "the part of its gradient that changes a head's sink mass was projected out unless that mass "
    f"was below its starting value, and its growth by more than {FREE_SINK_GROWTH:g} was penalised"
)
_QUANTITIES = {
    "curvature": "mean curvature",
    "curvature-variance": "variance of curvature over edges",
    "variance": "variance of the attention weights",
}


def methods(record: FinetuningRecord, profile: ProfileSummary, seeds: str = "") -> list[str]:
    """`profile` is the one after training. `seeds` lists them, if this run is one of several."""
    options = record.job.model_dump()
    start = "from random weights" if options.get("from_scratch") else "from its pretrained weights"
    adapter = f", with LoRA of rank {options['lora']} (Hu et al., 2022)" if options["lora"] else ""
    variant = f" with {record.job.attention} attention" if record.job.attention else ""
    batch_size = options["batch_size"] * options["accumulate"] * record.data.processes
    head_rate = record.head_learning_rate
    sentences = [
        f"We trained the model {record.job.model}{variant} {start}{adapter}, on "
        f"{counted(record.data.train, 'example')} of {record.job.data} ({record.task}), and held "
        f"out {record.data.held_out:,}.",
        f"We used AdamW for {counted(record.steps, 'step')}, with batches of {batch_size:,}, a "
        "linear schedule with 5% warm-up, a "
        f"peak learning rate of {record.learning_rate:g}"
        f"{f' ({head_rate:g} for the new head)' if head_rate else ''}, and "
        f"{f'the seeds {seeds}' if seeds else 'the seed ' + str(options['seed'])}.",
        describe_graph(profile.spec),
        _describe_regularizer(record),
        "We measured curvature before and after training, on a sample of each map's edges, for "
        f"{counted(profile.inputs.used, 'held-out input')}.",
    ]
    if record.control is not None:
        sentences.append(
            "The control was the same run, with the same seed, without the regularizer."
        )
    if seeds:
        pairing = ", paired with the controls" if record.control else ""
        sentences.append(f"Intervals are 95% Student's t intervals over the seeds{pairing}.")
    elif record.control is not None:
        sentences.append(
            f"The differences in score are paired by held-out example, and have "
            f"{JACKKNIFE_INTERVALS}. Those do not cover the variation between seeds."
        )
    return sentences


def _describe_regularizer(record: FinetuningRecord) -> str:
    job = record.job
    if job.regularizer == "none":
        return "The loss had no regularizer."
    text = f"A penalty on the {_QUANTITIES[job.regularizer]} of {_describe_heads(job)} "
    if job.segment:
        text += f"in the segment {job.segment} "
    if record.targets:
        targets = ", ".join(f"{target.target:.3g}" for target in record.targets)
        by_layer = " by layer" if record.targets[0].layer is not None else ""
        text += (
            "was added to the loss. A feedback controller set its weight and its sign so as to "
            f"reach a held-out mean curvature of {targets}{by_layer}."
        )
    else:
        strength = DEFAULT_STRENGTHS[job.regularizer] if job.strength is None else job.strength
        direction = job.direction or "lower"
        text += f"was added to the loss with a weight of {strength:g}, to {direction} it."
    if job.regularizer == "curvature-variance" and not job.allow_shortcuts:
        text += f" To prevent attention sinks, {_AGAINST_SINKS}."
        if job.direction == "raise":
            text += " Each edge's curvature was clamped at 0 from below."
    if job.regularizer == "curvature" and not job.allow_shortcuts:
        text += (
            f" When it raised curvature, {_AGAINST_SINKS}. "
            "When it lowered curvature, it lowered no edge below a floor."
        )
    return text


def _describe_heads(job: Job) -> str:
    addresses = Selection(job.layers, job.heads).addresses
    if addresses:
        return f"the heads {head_addresses(addresses, with_stacks=True)} (layer.head)"
    numbers = [head for head in job.heads or () if isinstance(head, int)]
    heads = f"the heads {as_ranges(numbers)}" if numbers else "all heads"
    return f"{heads} in the layers {as_ranges(job.layers)}" if job.layers else heads
