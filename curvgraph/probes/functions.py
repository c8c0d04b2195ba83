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
    keywords: Those of `probe`{probe_options}.

Returns:
    A `ProbeReport`.

Example:
    cg.probes.{name}(model, data, limit=8).summary
"""


def probe_function(name: str) -> Callable[..., ProbeReport]:
    """Make the function that runs only this probe, and takes its options as keywords."""
    defaults = options_of(PROBES[name]())

    def run(model: Any, data: Any = None, **keywords: Any) -> ProbeReport:
        probe_options = {key: keywords.pop(key) for key in defaults if key in keywords}
        return probe(model, data, name, options={name: probe_options}, **keywords)

    run.__name__ = run.__qualname__ = name.replace("-", "_")
    listed_defaults = "".join(f", {key}={default!r}" for key, default in defaults.items())
    run.__doc__ = _DOCSTRING.format(
        summary=inspect.getdoc(PROBES[name]), probe_options=listed_defaults, name=run.__name__
    )
    run.__module__ = __package__ or ""
    return run
