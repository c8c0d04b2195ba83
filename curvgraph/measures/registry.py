"""The registry of measures.

Journals, tables, comparisons, histories, figures and summaries all follow from what is registered
here. A run records its measures' descriptions, so it opens without the code that computed them.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from curvgraph.errors import OptionError
from curvgraph.kinds import KINDS
from curvgraph.measures.built_in import BUILT_IN_MEASURES
from curvgraph.measures.measure import Measure, Need, Pool
from curvgraph.options.declaring import checked

Function = TypeVar("Function", bound=Callable[..., Any])

MEASURES = {measure.name: measure for measure in BUILT_IN_MEASURES}
# A measure is a column of several tables, and a criterion of an ablation. Beside the tables' own
# columns, its name must avoid those of a profile's journal and the other criteria.
_RESERVED_NAMES = set(
    "turn sizes curvature pairs weight nodes length rowid histogram confidence value_curvature "
    "gradient influence random named intact each kl loss accuracy".split()
)


def meaning_of(name: str) -> str:
    """Return the sentence that explains a built-in measure. A user's own measure has none."""
    return MEASURES[name].meaning if name in MEASURES else ""


def name_in_prose(name: str) -> str:
    """Return a measure's name as a sentence would write it."""
    name = name.replace("-", "_")
    if name in MEASURES and MEASURES[name].name_in_prose:
        return MEASURES[name].name_in_prose
    return name.replace("_", " ")


def register_measure(
    name: str, *, needs: Need | Iterable[Need] = "map", pool: Pool = "mean", label: str = ""
) -> Callable[[Function], Function]:
    """Add a measure of your own to every later profile, history and fine-tuning run.

    Args:
        name: Its column, in lowercase. Registering a name again replaces your earlier measure.
        needs: The function's arguments, in order, as read-only arrays for one head on one input:
            `"map"` (n, n), whose rows sum to 1; `"mask"` (n, n), true where a query may see a key;
            `"edges"`, with the `pairs`, `curvature`, `weight` and `length` of the computed edges;
            `"values"` (n, d), the head's value vectors; `"queries"` (n,), true for the tokens of
            the run's segment; and `"segments"`, where `segments["answer"]` is such a mask.
        pool: How the maps of a head or a layer give one number: `"mean"`, `"median"`, `"min"`,
            `"max"` or `"sum"`.
        label: Its name in figures. By default, `name`.

    Returns:
        A decorator for a function that returns one number, or NaN for none. The function may be
        called from several threads at once.

    Example:
        >>> @cg.register_measure("self_attention", needs="map", pool="mean")
        ... def self_attention(attention):
        ...     return attention.diagonal().mean()
        >>> column = cg.profile("google/bert_uncased_L-2_H-128_A-2").heads.self_attention
        >>> cg.unregister_measure("self_attention")
    """
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise OptionError("The measure's name", name, "use lowercase letters, digits and _")
    if _is_reserved(name) or MEASURES.get(name) in BUILT_IN_MEASURES:
        raise OptionError("The measure's name", name, "curvgraph uses that one, so choose another")
    listed_needs = [needs] if isinstance(needs, str) else needs
    checked_needs = tuple(checked("needs", need, Need) for need in listed_needs)
    pool = checked("pool", pool, Pool)

    def register(function: Function) -> Function:
        MEASURES[name] = Measure(name, function, checked_needs, pool, str(label or name))
        return function

    return register


def unregister_measure(name: str) -> None:
    """Leave a measure of your own out of later profiles. Stored runs keep its column.

    Args:
        name: The name that it was registered with.

    Example:
        >>> trace = cg.register_measure("trace")(np.trace)
        >>> cg.unregister_measure("trace")
    """
    if name not in MEASURES or MEASURES[name] in BUILT_IN_MEASURES:
        raise OptionError("The measure", name, "give one that you have registered")
    del MEASURES[name]


def _is_reserved(name: str) -> bool:
    """Whether the name is reserved, or is a column of a table that also holds measures."""
    tables = (table for kind in KINDS.values() for table in kind.tables)
    # A table holds measures if a made-up one becomes a column of it.
    measure_tables = (table for table in tables if "NAME" in table.with_measures(["NAME"]).names)
    return name in _RESERVED_NAMES or any(name in table.names for table in measure_tables)
