"""Reading the options that are more than one number or word: lists, ranges and settings.

A reader takes the option's `name`, for its errors, and the value as it was `given`: a shell word,
or an object from Python.
"""

import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from curvgraph.errors import OptionError
from curvgraph.options.declaring import checked

HeadAddress = tuple[str | None, int, int]  # its stack if that is named, its layer and its number

FIGURE_FORMATS = ("png", "svg", "pdf")
_LONGEST_RANGE = 10_000
# A target is a fraction or a decimal number. Its layers may come before it, as in 0-3=0.5.
_TARGET = r"([\d-]+=)?[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"


def read_numbers(name: str, given: Any) -> list[int] | None:
    """Read layers or heads as a sorted list, from numbers or a text such as "0,3-5".

    None stands for all of them.
    """
    if given is None or (isinstance(given, str) and given == "all"):
        return None
    return _listed_numbers(name, given, f"One of the {name}")


def read_inputs(name: str, given: Any) -> list[int]:
    """Read the numbers of the inputs to show."""
    return _listed_numbers(name, given, "An input to show")


def read_seeds(name: str, given: Any) -> list[int]:
    return _listed_numbers(name, given, "A seed")


def _listed_numbers(name: str, given: Any, name_of_one: str) -> list[int]:
    """Read numbers and ranges as a sorted list. An error calls a single number `name_of_one`."""
    if isinstance(given, str):
        spans = [_parse_range(part) for part in given.split(",")]
        if not all(0 < len(span) <= _LONGEST_RANGE for span in spans):
            raise OptionError(name, given, "give numbers from 0 and ranges, as in 0,3-5")
        return sorted(set().union(*spans))
    numbers = list(given) if isinstance(given, Iterable) else [given]
    if not numbers:
        raise OptionError(name, given, "name at least one, or leave the option out")
    return sorted({checked(name_of_one, number, int, low=0) for number in numbers})


def _parse_range(text: str) -> range:
    """Parse a text such as "3" or "3-5". Any other text gives an empty range."""
    match = re.fullmatch(r"\s*(\d{1,12})(?:-(\d{1,12}))?\s*", text)
    if match is None:
        return range(0)
    first, last = match.groups()
    return range(int(first), int(last or first) + 1)


def read_heads(name: str, given: Any) -> list[HeadAddress]:
    """Read heads as (stack, layer, head), from tuples or a text such as "3.7,decoder.5.0"."""
    remedy = "give each as LAYER.HEAD, as in 3.7,5.0, or as a pair"
    addresses = given.split(",") if isinstance(given, str) else given
    if not isinstance(addresses, Iterable):
        raise OptionError(name, given, remedy)
    heads: list[HeadAddress] = []
    for address in addresses:
        if isinstance(address, tuple | list):
            text = ".".join(str(part) for part in address if part is not None)
        elif isinstance(address, str):
            text = address
        else:  # A float is refused, because 3.10 would be read as head 1.
            raise OptionError(name, given, remedy)
        match = re.fullmatch(r"(?:(.+)\.)?(\d{1,4})\.(\d{1,4})", text.strip())
        if match is None:
            raise OptionError(name, given, remedy)
        stack, layer, head = match.groups()
        heads.append((stack, int(layer), int(head)))
    return list(dict.fromkeys(heads))


def read_head_choice(name: str, given: Any) -> list[int] | list[HeadAddress] | None:
    """Read heads as `read_heads` does, or as plain numbers, which stand for every layer's."""
    if isinstance(given, str):
        has_addresses = "." in given
    else:
        given = list(given) if isinstance(given, Iterable) else given
        has_addresses = isinstance(given, list) and any(
            isinstance(head, tuple | list) or (isinstance(head, str) and "." in head)
            for head in given
        )
    return read_heads(name, given) if has_addresses else read_numbers(name, given)


def read_shares(name: str, given: Any) -> list[float]:
    shares = given.split(",") if isinstance(given, str) else given
    if not isinstance(shares, Iterable):
        shares = [shares]
    return sorted({checked(name, share, float, low=0, high=1) for share in shares})


def read_target(name: str, given: Any) -> Any:
    """Read a curvature, a list of curvatures, or a dict of curvatures by layer.

    A profile is returned as it is, and the path of one as a text.
    """
    if isinstance(given, os.PathLike):
        return os.path.join(os.curdir, given)  # The bare name might look like a number.
    target = given
    if isinstance(given, str):
        text = given.replace(" ", "")
        if not re.fullmatch(rf"{_TARGET}(,{_TARGET})*", text):
            return given
        target = _split_targets(name, given, text)
    if isinstance(target, Mapping) and target:
        by_layer = [
            (checked("A target's layer", layer, int, low=0), curvature)
            for layer, curvature in target.items()
        ]
        return {layer: _read_curvature(name, curvature) for layer, curvature in sorted(by_layer)}
    if (
        isinstance(target, Iterable)
        and not isinstance(target, str)
        and getattr(target, "ndim", None) != 0
    ):
        curvatures = [_read_curvature(name, curvature) for curvature in target]
        if not curvatures:
            raise OptionError(name, given, "give at least one, or leave the option out")
        return curvatures
    is_profile = hasattr(given, "run")
    return given if is_profile else _read_curvature(name, target)


def _split_targets(name: str, given: str, text: str) -> Any:
    """Split `text`, which is `given` without spaces, into a dict by layer, a list or one target."""
    assignments = [part.split("=") for part in text.split(",")]
    if not all(len(assignment) == 2 for assignment in assignments):
        return text.split(",") if "," in text else text
    by_layer = [
        (layer, curvature)
        for layers, curvature in assignments
        for layer in read_numbers(name, layers) or ()
    ]
    targets = dict(by_layer)
    if len(targets) < len(by_layer):
        raise OptionError(name, given, "give each layer one target")
    return targets


def _read_curvature(name: str, given: Any) -> float:
    curvature = float(checked(name, given, float))
    if curvature > 1:
        raise OptionError(name, given, "curvature is at most 1, so give a lower one")
    return curvature


def figure_formats(figures: Any) -> list[str]:
    """Read the formats of the figures, without repeats. "none" gives an empty list."""
    remedy = "give any of png, svg and pdf, or none"
    names = figures.split(",") if isinstance(figures, str) else figures
    if not isinstance(names, Iterable):
        raise OptionError("figures", figures, remedy)
    formats = [str(name).strip().lower() for name in names]
    if formats != ["none"] and not set(formats) <= set(FIGURE_FORMATS):
        raise OptionError("figures", figures, remedy)
    return [name for name in dict.fromkeys(formats) if name != "none"]


def read_settings(name: str, given: Any) -> dict[str, Any]:
    """Read settings from a mapping, or from words of the form NAME=VALUE."""
    if isinstance(given, Mapping):
        return dict(given)
    words = [given] if isinstance(given, str) else list(given)
    malformed = [word for word in words if "=" not in word]
    if malformed:
        raise OptionError(name, malformed[0], "write it as NAME=VALUE")
    return dict(word.split("=", 1) for word in words)


def read_probe_settings(name: str, given: Any) -> Mapping[str, Any]:
    """Read each probe's settings from a mapping, or from words of the form PROBE.NAME=VALUE."""
    if isinstance(given, Mapping):
        return given
    by_probe: dict[str, dict[str, Any]] = {}
    for key, value in read_settings(name, given).items():
        probe, dot, setting = key.partition(".")
        if not dot:
            raise OptionError(name, key, "it names no probe, so write it as in pgd.steps=10")
        by_probe.setdefault(probe, {})[setting] = value
    return by_probe


def read_encoding(name: str, given: Any) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), given).encoding
    except (LookupError, TypeError):
        raise OptionError(name, given, "name one such as utf-8, cp1250 or gbk") from None


def read_stops(name: str, given: Any) -> list[str] | None:
    stops = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise OptionError(name, given, "give a text that is not empty")
    return stops or None


def read_segment(name: str, given: Any) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"\w+(:\w+)?", given.strip()):
        raise OptionError(name, given, "name one as in answer, or two as in answer:prompt")
    return given.strip().lower()


def read_columns(name: str, given: Any) -> list[str] | None:
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, Iterable):
        raise OptionError(name, given, "name columns, as in id,label")
    return [str(column) for column in names] or None
