"""The result of `sources`."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from curvgraph.attribution import ATTRIBUTION
from curvgraph.attribution.answer import answer
from curvgraph.attribution.columns import (
    CHECKS,
    HEADS,
    INPUTS,
    POSITIONS,
    SAMPLES,
    SOURCES,
    WAYS_OF_SCORING,
)
from curvgraph.attribution.methods import methods
from curvgraph.attribution.record import AttributionRecord
from curvgraph.errors import CurvgraphError
from curvgraph.reporting.page import Answer, Page, Panel, Plot
from curvgraph.reporting.phrases import counted
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPANS_PRINTED = 3
_CHARACTERS_PRINTED = 50
_HEADS_ON_PAGE = 16
_BYTES_OF_EXAMPLES = 9_000_000


class Attribution(Result[AttributionRecord]):
    """The spans that each answer drew on, from `sources` or `Attribution.load`.

    Attributes:
        run: What `sources.json` holds: the model, the settings, and the inputs of each stage.

    Example:
        >>> asked = {"context": "Rui sails. Ada bakes.", "question": "Who bakes?", "reply": "Ada"}
        >>> traced = cg.sources("distilbert/distilgpt2", asked, answer_column="reply")
        >>> heads = traced.chosen_heads
        >>> again = cg.sources("distilbert/distilgpt2", asked, generate=4, heads=heads)
        >>> figure = again.plot_answer()
    """

    _KIND = ATTRIBUTION
    _RECORD_CLASS = AttributionRecord

    sources: pd.DataFrame = table_property(SOURCES)
    heads: pd.DataFrame = table_property(HEADS)
    checks: pd.DataFrame = table_property(CHECKS)
    samples: pd.DataFrame = table_property(SAMPLES)
    positions: pd.DataFrame = table_property(POSITIONS)
    inputs: pd.DataFrame = table_property(INPUTS)

    @property
    def chosen_heads(self) -> str:
        """The heads that gave the scores, as the option `heads` takes them."""
        return ",".join(self._head_names)

    @property
    def _head_names(self) -> list[str]:
        chosen = self.heads[self.heads.chosen]
        return [f"{layer}.{head}" for layer, head in zip(chosen.layer, chosen["head"], strict=True)]

    @property
    def _examples(self) -> list[Any]:
        return list(self._attachments["answers"])

    @classmethod
    def _further_columns(cls, record: AttributionRecord, table: str) -> Mapping[str, str]:
        if table != "sources" or not record.has_patches:
            return {}
        return {column.name: "int64" for column in SOURCES.optional_columns}

    @classmethod
    def _attachment_names(cls, record: AttributionRecord) -> list[str]:
        return ["answers"]

    def __repr__(self) -> str:
        return f"<Attribution of {self.record.model.name}: {self._answer().findings[0]}>"

    def plot(self, kind: str = "answer") -> "Figure":
        """Return the figure `"answer"`, `"checks"`, `"heads"` or `"positions"`."""
        return super().plot(kind)

    def plot_answer(self, input: int | None = None, *, word: int | str | None = None) -> "Figure":
        """Return a figure of one answer's sources, in its text or on its photo.

        Args:
            input: The position in the data of one of the examples. By default it is the first.
            word: One word of the answer, or its number from 0. By default, the whole answer.
        """
        from curvgraph.attribution import plots as draw

        examples = {example["input"]: example for example in self._examples}
        if not examples or (input is not None and input not in examples):
            choices = f"choose from {', '.join(map(str, examples))}, or " if examples else ""
            raise CurvgraphError(
                f"That input is not an example: {choices}run it with heads={self.chosen_heads!r} "
                "and more examples."
            )
        example = examples[min(examples) if input is None else input]
        words = [text.strip() for text in example["words"]]
        if isinstance(word, str) and word in words:
            word = words.index(word)
        if isinstance(word, str) or (word is not None and word not in range(len(words))):
            raise CurvgraphError(f"The answer has no word {word!r}: choose from {words}.")
        return draw.answer(example, word)

    def _methods(self) -> list[str]:
        checked_count = int(self.checks.n_inputs.iloc[0]) if len(self.checks) else 0
        return methods(self.record, self.chosen_heads, checked_count)

    def _answer(self) -> Answer:
        text = answer(self.record, self.checks, self.positions, self.inputs)
        return text._replace(details=[*text.details, self._describe_heads()])

    def _describe_heads(self) -> str:
        calibration = self.record.calibration_inputs
        origin = f"chosen on {counted(len(calibration), 'input')}" if calibration else "given"
        return f"The heads were {origin}. To use them again, give --heads {self.chosen_heads}"

    def _listings(self) -> list[Listing]:
        record = self.record
        tables = []
        if len(self.checks):
            numbers = CHECKS.select("drop", "share_of_best", "ci_low", "first_is_best")
            title = f"Removing the {record.removed_unit} that is ranked first"
            tables.append(listing(title, self.checks, [CHECKS["by"]], numbers))
        if len(self.positions):
            numbers = POSITIONS.select("n_inputs", "accuracy", "ci_low")
            title = "By the place of the reference"
            tables.append(listing(title, self.positions, [POSITIONS["fifth"]], numbers))
        for example in self._examples[:1]:
            rows = pd.DataFrame(example["spans"]).nsmallest(_SPANS_PRINTED, "rank")
            rows = rows.assign(text=rows.text.map(_shortened)).dropna(axis="columns")
            title = f"Input {example['input']}: {_shortened(''.join(example['words']))!r}"
            keys, numbers = SOURCES.select("span", "text"), SOURCES.select("score", "drop")
            tables.append(listing(title, rows, keys, numbers))
        return tables

    def _panel(self) -> Panel | None:
        examples: list[Any] = []
        size = 0
        for example in self._examples:
            size += len(json.dumps(example))
            if examples and size > _BYTES_OF_EXAMPLES:
                break
            examples.append(example)
        data = {"heads": self._head_names, "examples": examples, "inputs": len(self.inputs)}
        return Panel("curvgraph.attribution", data) if examples else None

    def _page(self) -> Page:
        from curvgraph.attribution import plots as draw

        record = self.record
        unit = record.removed_unit
        plots = {}
        tables = {}
        if len(self.checks):
            plots["checks"] = Plot(
                "Does the first source matter?",
                f"What removing the {unit} that is ranked first costs the answer, as a share of "
                f"what removing the best {unit} costs. Bars are 95% intervals.",
                lambda: draw.checks(self.checks, unit),
            )
            tables["Checks"] = self.checks
        if record.calibration_inputs:
            plots["heads"] = Plot(
                "Which heads follow the sources",
                f"The correlation between a head's attention to each {unit} and what removing it "
                "costs, on the calibration inputs. The chosen heads have a dot.",
                lambda: draw.heads(self.heads),
            )
            tables["The best heads"] = self.heads.head(_HEADS_ON_PAGE)
        if len(self.positions):
            plots["positions"] = Plot(
                "Accuracy by the place of the source",
                "The share of right answers, by the fifth of the context that holds the reference. "
                "Bars are 95% intervals.",
                lambda: draw.positions(self.positions),
            )
            tables["By the place of the source"] = self.positions
        if self._examples:
            plots["answer"] = Plot(
                "The sources of the first answer",
                "The share of the answer's attention, in the chosen heads.",
                lambda: draw.answer(self._examples[0]),
            )
        return Page(
            title=f"Sources of the answers of {record.model.full_name}",
            answer=self._answer(),
            columns=[*POSITIONS, *CHECKS, *HEADS],
            terms={way: meaning.replace("`", "") for way, meaning in WAYS_OF_SCORING.items()},
            plots=plots,
            tables=tables,
            panel=self._panel(),
        )


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _CHARACTERS_PRINTED else f"{text[: _CHARACTERS_PRINTED - 3]}..."
