"""Following the advice of an error."""

import re
import shlex

import pytest

from curvgraph import CurvgraphError

_OFFER = re.compile(r"--(no-|un)?([a-z-]+)( '[^']*'| (?!for |or |to )[a-z][a-z-]*)?")


def offered_options(read, cause):
    """The options that the error of `read()` offers with `pass`, each as keyword arguments."""
    with pytest.raises(CurvgraphError, match=cause) as caught:
        read()
    message = str(caught.value)
    assert "\n" not in message
    return [
        {name.replace("-", "_"): shlex.split(value)[0] if value else not negation}
        for negation, name, value in _OFFER.findall(message.rpartition(": pass")[2])
    ]
