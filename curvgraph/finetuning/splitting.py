"""Keeping the held-out examples apart from those that are trained on."""

from dataclasses import replace

from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.examples import Examples
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.record import SPLIT_OVERLAPS
from curvgraph.inputs.related import Relations, draw_sources
from curvgraph.notes import Note, warning

_HELD_OUT_DRAW = 1  # This seed keeps the draw independent of the one for --limit.


def split(examples: Examples, options: FinetuneOptions) -> tuple[Examples, Examples]:
    """Split the examples into training and held-out ones, keeping each source whole."""
    name = examples.loader.source.table.name
    sources = examples.sources
    if len(sources) < 2:
        raise CurvgraphError(f"{name} has one usable input: give more data.")
    if sources.nunique() < 2:
        raise CurvgraphError(
            f"The inputs of {name} are all copies or share passages, so none can be held out: give "
            "other inputs with --eval-data, or pass --related none."
        )
    held_out_count = max(round(options.eval_share * len(sources)), 1)
    seed = (options.seed, _HELD_OUT_DRAW)
    held_out_positions = set(draw_sources(sources, held_out_count, seed).tolist())
    train = examples.without(held_out_positions)
    held_out = examples.without(set(sources.index) - held_out_positions)
    return train, replace(held_out, skipped=[])


def without_copies(
    train: Examples, held_out: Examples, related: str
) -> tuple[Examples, list[Note]]:
    """Drop the training examples that copy held-out ones, and return notes on the overlap."""
    offset = train.sources.index.max() + 1  # The held-out positions follow the training ones.
    relations = Relations()
    relations.extend(train.loader.relations)
    relations.extend(held_out.loader.relations, offset)
    table = relations.table(related)
    train_rows, held_out_rows = table[table.index < offset], table[table.index >= offset]
    is_copy = train_rows.copy_of.isin(held_out_rows.copy_of)
    if is_copy.all():
        # Then the user has asked for the score on the training data.
        text = (
            "In the given split, every training input is also scored, so the score does not show "
            "how the model does on new ones."
        )
        return train, [warning(SPLIT_OVERLAPS, text)]
    notes = []
    if is_copy.any():
        text = f"Training leaves out {is_copy.sum():,} inputs that are copies of held-out ones."
        notes.append(warning("copies-left-out", text))
    overlap_count = held_out_rows.source_input.isin(train_rows.source_input[~is_copy]).sum()
    if overlap_count:
        text = (
            f"In the given split, {overlap_count:,} of the held-out inputs share a passage with a "
            "training input, so the score may be too high."
        )
        notes.append(warning(SPLIT_OVERLAPS, text))
    return train.without(set(train_rows.index[is_copy])), notes
