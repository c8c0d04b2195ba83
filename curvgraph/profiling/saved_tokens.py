"""The table of tokens: how it goes into a profile's journal, and how it comes out in pieces."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.contents import images_in
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import Input
from curvgraph.models.patches import PatchFinder
from curvgraph.origins import UNKNOWN
from curvgraph.profiling.columns import TOKENS
from curvgraph.profiling.head_results import Nodes, TokenNumbers, TokenResult
from curvgraph.runs.journal import Journal
from curvgraph.runs.tables import LongTable, make_table

# `layout` has the columns that all heads share. It is NULL where it is that of the row before.
TOKENS_TABLE = """
CREATE TABLE IF NOT EXISTS tokens (input, stack, layer, head, n_tokens, numbers, layout);
CREATE INDEX IF NOT EXISTS tokens_by_input ON tokens (input);
"""
_ROWS_AT_ONCE = 50_000
_MAY_BE_EMPTY = [column.name for column in TOKENS if column.may_be_empty]


class TokenRows:
    """Makes the journal's rows for one batch."""

    def __init__(self, inputs: list[Input], patch_finder: PatchFinder | None) -> None:
        self._inputs = {input_.position: input_ for input_ in inputs}
        self._patch_finder = patch_finder
        self._latest_nodes: dict[int, Nodes] = {}  # by the input's position

    def row(self, result: TokenResult) -> tuple[Any, ...]:
        nodes = result.nodes
        layout = None
        if self._latest_nodes.get(result.input) is not nodes:
            self._latest_nodes[result.input] = nodes
            layout = json.dumps(self._layout(nodes, self._inputs[result.input], result.stack))
        numbers = np.array(result.numbers, float)[:, nodes.is_real]
        place = result.input, result.stack, result.layer, result.head
        return *place, numbers.shape[1], numbers.tobytes(), layout

    def _layout(self, nodes: Nodes, input_: Input, stack: str) -> dict[str, list[Any]]:
        windows, indices = np.nonzero(nodes.is_real)
        origins = nodes.segments.origins[indices]
        positions = nodes.positions[indices]
        places = nodes.patch_places[windows, indices]
        images = images_in(input_.content)
        if images and self._patch_finder is not None and stack != "vision":
            with suppress(CurvgraphError):  # Tokens that form no grid have no row and column.
                for number, patches in enumerate(
                    self._patch_finder.patches(input_.encoded, images)
                ):
                    is_in_image = np.isin(positions, patches.tokens)
                    origins["item"][is_in_image] = number
                    places[is_in_image] = patches.places[np.isin(patches.tokens, positions)]
        columns = {
            "window": windows,
            "position": positions,
            "token": np.array(list(map(nodes.name, windows, indices)), object),
            "segment": nodes.segments.narrowest[indices],
            **{name: origins[name] for name in ("item", "start", "end")},
            "row": places[:, 0],
            "column": places[:, 1],
        }
        return {name: cells.tolist() for name, cells in columns.items()}


def token_table(journal: Journal) -> LongTable:
    def pieces() -> Iterator[pd.DataFrame]:
        parts: list[dict[str, np.ndarray]] = []
        row_count = 0
        layout: dict[str, np.ndarray] = {}
        stored_rows = journal.rows("tokens", [*HEAD, "n_tokens", "numbers", "layout"])
        for position, stack, layer, head, n, numbers, layout_json in stored_rows:
            if row_count >= _ROWS_AT_ONCE:
                yield _piece(parts)
                parts, row_count = [], 0
            if layout_json is not None:
                layout = {
                    name: np.array(cells, object if TOKENS[name].type is str else int)
                    for name, cells in json.loads(layout_json).items()
                }
            place = {
                "input": np.full(n, position),
                "stack": np.full(n, stack, object),
                "layer": np.full(n, layer),
                "head": np.full(n, UNKNOWN if head is None else head),
            }
            by_name = TokenNumbers(*np.frombuffer(numbers).reshape(3, n))._asdict()
            parts.append(place | layout | by_name)
            row_count += n
        yield _piece(parts)

    return LongTable(journal.total("tokens", "n_tokens"), pieces)


def _piece(parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in TOKENS.names}
    for name in _MAY_BE_EMPTY:
        columns[name] = pd.arrays.IntegerArray(columns[name], columns[name] == UNKNOWN)
    return make_table(TOKENS, columns)
