"""Making the public function of one probe."""

import inspect
from collections.abc import Callable
from typing import Any

from curvgraph.options.declaring import options_of
from curvgraph.probes.catalogue import PROBES
from curvgraph.probes.result import ProbeReport
from curvgraph.probes.run import probe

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


def probe_function(name: str) -> Callable[..., ProbeReport]:
    defaults = options_of(PROBES[name]())

    def run(model: Any, data: Any = None, **keywords: Any) -> ProbeReport:
        own = {key: keywords.pop(key) for key in defaults if key in keywords}
        return probe(model, data, name, options={name: own}, **keywords)

    run.__name__ = run.__qualname__ = name.replace("-", "_")
    own = "".join(f", {key}={value!r}" for key, value in defaults.items())
    run.__doc__ = _DOCSTRING.format(
        summary=inspect.getdoc(PROBES[name]), own=own, name=run.__name__
    )
    run.__module__ = __package__ or ""
    return run
