"""A helper for tests that follow the advice of an error message."""

import re
import shlex

import pytest

from curvgraph import CurvgraphError

_OFFER = re.compile(r"--(no-|un)?([a-z-]+)( '[^']*'| (?!for |or |to )[a-z][a-z-]*)?")


def offered_options(read, cause):
    """Return the options that the error of `read()` offers after "pass", as keyword arguments."""
    with pytest.raises(CurvgraphError, match=cause) as caught:
        read()
    message = str(caught.value)
    assert "\n" not in message
    return [
        {name.replace("-", "_"): shlex.split(value)[0] if value else not negation}
        for negation, name, value in _OFFER.findall(message.rpartition(": pass")[2])
    ]
