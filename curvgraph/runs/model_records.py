"""The parts of a record that describe a model, and the data that it was given."""

from typing import Any, ClassVar, Self

import pydantic

from curvgraph.errors import data_changed
from curvgraph.kinds import Kind
from curvgraph.options.recording import option_differences
from curvgraph.reporting.phrases import counted, listed, plural
from curvgraph.runs.records import RecordPart, RunRecord, stored_as

_COMPARED_DATA_FIELDS = (
    "kind column size labels form other_columns template kept kept_checksum".split()
)


class VariantRecord(RecordPart):
    name: str
    options: dict[str, Any]
    layers: list[int] | None

    def __str__(self) -> str:
        details = [
            f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.options.items()
        ]
        if self.layers:
            details.append(f"layers {self.layers}")
        return f"{self.name} ({', '.join(details)})" if details else self.name


class ModelRecord(RecordPart):
    name: str
    revision: str | None
    checksum: str
    type: str
    class_name: str = stored_as("class")
    dtype: str  # the type that the model ran in, which autocast may change
    weights_dtype: str
    device: str
    attention: VariantRecord | None
    quantization: str | None
    adapter: str | None

    @property
    def full_name(self) -> str:
        """The name, with whatever makes the model differ from the checkpoint of that name."""
        quantized = f"{self.quantization} weights" if self.quantization else None
        changes = [str(change) for change in (quantized, self.adapter, self.attention) if change]
        return f"{self.name} with {listed(changes)}" if changes else self.name


class DataRecord(RecordPart):
    kind: str
    name: str
    # Ready batches have none of the rest.
    column: str | None = None
    other_columns: list[str] | None = None
    size: int | None = None
    form: str | None = None
    template: str | None = None
    labels: str | None = None
    kept: dict[str, str] | None = None  # each kept column of the data, by its name in inputs.csv
    kept_checksum: str | None = None
    checksum: str | None = None  # of all inputs and labels, if the run reads them ahead

    def describe_columns(self) -> str:
        """Say what was read, as in "pairs in the columns 'a' and 'b'"."""
        names = [self.column, *(self.other_columns or ())]
        form = self.form or self.kind
        contents = "prompts and answers" if form == "completion" else f"{form}s"
        return f"{contents} in the {plural('column', len(names))} {listed(map(repr, names))}"


class InputCounts(RecordPart):
    used: int  # Each kind stores this under its own word, such as `profiled`.
    truncated: int
    skipped: int


class SkippedInput(RecordPart):
    input: int
    name: str
    reason: str


class Reading(RecordPart):
    """Which data a run was given, and how it was to be read."""

    data: DataRecord
    segment: str | None
    generate: int | None
    token_limit: int | None  # the limit that was applied, whether or not the user chose it


class InputsRead(Reading):
    """What a finished run has read."""

    inputs: InputCounts
    sources: int  # how many of the inputs are independent

    def describe_inputs(self) -> str:
        inputs = counted(self.inputs.used, "input")
        return f"{inputs} from {self.data.name}{self._reading_details()}"

    def _reading_details(self) -> str:
        """Say in brackets how the data was read, if there is anything to say."""
        facts = []
        if self.data.column is not None:
            facts.append(self.data.describe_columns())
        if self.generate:
            facts.append(f"answered in up to {self.generate} tokens")
        if self.segment:
            facts.append(f"segment {self.segment}")
        return f" ({'; '.join(facts)})" if facts else ""


class RunSummary(InputsRead):
    """What a comparison keeps of one of its runs."""

    name: str
    model: ModelRecord


class ModelRunPlan(RunRecord, Reading):
    """The record of a run that gives data to a model, as it is written before the work begins.

    It holds every recorded option. Those that other code reads are declared as fields too.
    """

    model_config = pydantic.ConfigDict(extra="allow")
    KIND: ClassVar[Kind]

    model: ModelRecord
    seed: int

    def differences(self, earlier: Self) -> list[str]:
        if differences := self.setting_differences(earlier):
            return differences
        if self.data.checksum != earlier.data.checksum:
            raise data_changed("an input or its label has changed")
        return weight_differences(earlier.model.name, earlier.model.checksum, self.model.checksum)

    def setting_differences(self, earlier: Self) -> list[str]:
        """List why the two runs would not take the same measurements, even of the same weights."""
        unrecorded = {*earlier.unrecorded, *self.unrecorded}
        differences = option_differences(
            earlier.stored(), self.stored(), self.KIND.options, unrecorded
        )
        if earlier.model.weights_dtype != self.model.weights_dtype:
            differences.append(
                f"dtype {earlier.model.weights_dtype} against {self.model.weights_dtype}"
            )
        differences += earlier.model.differences_in(self.model, ["attention"])
        return differences + earlier.data.differences_in(
            self.data, _COMPARED_DATA_FIELDS, "the data's "
        )


def weight_differences(name: str, earlier_checksum: str | None, checksum: str | None) -> list[str]:
    if earlier_checksum in (None, checksum):
        return []
    return [f"the weights or the processor of {name} have changed"]
