"""One function for each probe, such as `probes.pgd` or `probes.word_swap`."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from curvgraph.options import options_of
from curvgraph.probes.api import probe
from curvgraph.probes.catalogue import PROBES
from curvgraph.results.probe_report import ProbeReport

_DOCSTRING = """{summary}

Args:
    model: As in `probe`.
    data: As in `probe`.
    keywords: Those of `probe`{own}.

Returns:
    A `ProbeReport`.

Example:
    cg.probes.{name}(model, data, limit=8).summary
"""


def _function(name: str) -> Callable[..., ProbeReport]:
    defaults = options_of(PROBES[name]())

    def run(model: Any, data: Any = None, **keywords: Any) -> ProbeReport:
        own = {key: keywords.pop(key) for key in defaults if key in keywords}
        return probe(model, data, name, options={name: own}, **keywords)

    run.__name__ = run.__qualname__ = name.replace("-", "_")
    own = "".join(f", {key}={value!r}" for key, value in defaults.items())
    run.__doc__ = _DOCSTRING.format(
        summary=inspect.getdoc(PROBES[name]), own=own, name=run.__name__
    )
    return run


__all__ = sorted(name.replace("-", "_") for name in PROBES)
globals().update({function.__name__: function for function in map(_function, PROBES)})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., ProbeReport]: ...
