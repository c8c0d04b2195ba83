"""A whole kind of run in one file: it counts the tokens of each input."""

from dataclasses import dataclass

from curvgraph.columns import INPUT_COLUMN, Column, TableSchema
from curvgraph.inputs.loader import Loader
from curvgraph.kinds import Command, Kind
from curvgraph.options.common import DataOptions, InferenceOptions, ModelAndData, OutputOptions
from curvgraph.options.declaring import option
from curvgraph.reporting.page import Page
from curvgraph.runs.cautions import compose
from curvgraph.runs.entry import entry_point
from curvgraph.runs.journal import INPUTS_TABLE, open_journal
from curvgraph.runs.model_records import ModelRunPlan
from curvgraph.runs.preview import preview_inputs
from curvgraph.runs.result import Result, commit_or_return, table_property
from curvgraph.runs.setup import Setup, open_model_run
from curvgraph.runs.tables import make_table


@dataclass(frozen=True)
class CountOptions(OutputOptions, InferenceOptions, DataOptions, ModelAndData):
    markers: int = option(0, "How many tokens of each input not to count.", "Counting", low=0)


COUNTS = TableSchema(
    "counts", "One row per input.", (INPUT_COLUMN, Column("n_tokens", "Its tokens.", int))
)
COUNTING = Kind(  # A package passes this to register_kind in its __init__.py.
    "count.json",
    "a count of tokens",
    "toy_kind:TokenCount",
    tables=(COUNTS,),
    options=CountOptions,
    command=Command("count", "Count the tokens.", "toy_kind:count", "toy_kind:preview"),
)


class CountRecord(ModelRunPlan):
    KIND = COUNTING


class TokenCount(Result[CountRecord]):
    _KIND, _RECORD_CLASS = COUNTING, CountRecord
    counts = table_property(COUNTS)

    def _answer(self):
        return compose([f"there are {self.counts.n_tokens.sum()} tokens"], [], self.record.notes)

    def _page(self):
        return Page("Tokens", self._answer(), {}, {"Counts": self.counts}, columns=COUNTS.columns)


@entry_point(COUNTING, CountOptions)
def count(options):
    schema = INPUTS_TABLE + "CREATE TABLE IF NOT EXISTS counts (input, n_tokens);"
    with open_model_run(COUNTING, options) as run:
        setup = Setup(options)
        with setup.loaded_model(run.processes) as model:
            encoder = setup.encoder(model)
            run.begin(record := CountRecord(**setup.plan_fields(model, encoder)))
        if run.is_finished:
            return TokenCount.load(run.path)
        with open_journal(run.work, schema, run.has_lock, rank=0) as journal:
            for entry in Loader(setup.data, encoder, done=journal.checksums()).inputs():
                tokens = len(entry.encoded.arguments["input_ids"]) - options.markers
                journal.insert("counts", [(entry.position, tokens)])
                journal.insert("inputs", [entry.identity])
                journal.commit()
            counts = make_table(COUNTS, journal.rows("counts", ["n_tokens"]))
        return commit_or_return(TokenCount(record, {"counts": counts}), run) or TokenCount.load(
            run.path
        )


def preview(options):
    return preview_inputs(Setup(options), find_labels=lambda loader, model: (None, []))
