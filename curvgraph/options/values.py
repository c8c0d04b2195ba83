"""Reading the options that are more than one number or word: lists, ranges and settings."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from curvgraph.errors import OptionError
from curvgraph.options.declaring import checked

FIGURE_FORMATS = ("png", "svg", "pdf")
_LONGEST_RANGE = 10_000
_TARGET = r"([\d-]+=)?[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"


def read_numbers(name: str, given: Any) -> list[int] | None:
    """Layers or heads as a sorted list, from numbers or a text such as "0,3-5". None is all."""
    if given is None or (isinstance(given, str) and given == "all"):
        return None
    return _listed_numbers(name, given, f"One of the {name}")


def read_inputs(name: str, given: Any) -> list[int]:
    return _listed_numbers(name, given, "An input to show")


def _listed_numbers(name: str, given: Any, each: str) -> list[int]:
    if isinstance(given, str):
        found = [re.fullmatch(r"\s*(\d{1,12})(?:-(\d{1,12}))?\s*", own) for own in given.split(",")]
        spans = [range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for m in found]
        if not all(0 < len(span) <= _LONGEST_RANGE for span in spans):
            raise OptionError(name, given, "give numbers from 0 and ranges, as in 0,3-5")
        return sorted(set().union(*spans))
    numbers = list(given) if isinstance(given, Iterable) else [given]
    if not numbers:
        raise OptionError(name, given, "name at least one, or leave the option out")
    return sorted({checked(each, number, int, 0) for number in numbers})


def read_heads(name: str, given: Any) -> list[tuple[str | None, int, int]]:
    """Heads as (stack, layer, head), from tuples or a text such as "3.7,decoder.5.0"."""
    listed = given.split(",") if isinstance(given, str) else given
    heads: list[tuple[str | None, int, int]] = []
    for own in listed if isinstance(listed, Iterable) else [""]:
        text = (
            ".".join(str(x) for x in own if x is not None) if isinstance(own, tuple | list) else own
        )
        # As a number, 3.10 would be head 1.
        found = isinstance(text, str) and re.fullmatch(
            r"(?:(.+)\.)?(\d{1,4})\.(\d{1,4})", text.strip()
        )
        if not found:
            raise OptionError(name, given, "give each as LAYER.HEAD, as in 3.7,5.0, or as a pair")
        heads.append((found[1], int(found[2]), int(found[3])))
    return list(dict.fromkeys(heads))


def read_shares(name: str, given: Any) -> list[float]:
    listed = given.split(",") if isinstance(given, str) else given
    listed = listed if isinstance(listed, Iterable) else [listed]
    return sorted({checked(name, own, float, 0, 1) for own in listed})


def read_target(name: str, given: Any) -> Any:
    """A curvature, a list of them, or a dict of them by layer. A profile stays, or is its path."""
    if isinstance(given, os.PathLike):
        return os.path.join(os.curdir, given)  # Its name may look like a number.
    target = given
    if isinstance(given, str):
        if not re.fullmatch(rf"{_TARGET}(,{_TARGET})*", text := given.replace(" ", "")):
            return given
        pairs = [own.split("=") for own in text.split(",")]
        if all(len(pair) == 2 for pair in pairs):
            layers = [(k, value) for span, value in pairs for k in read_numbers(name, span) or ()]
            if len(target := dict(layers)) < len(layers):
                raise OptionError(name, given, "give each layer one target")
        else:
            target = text.split(",") if "," in text else text
    if isinstance(target, Mapping) and target:
        layers = [(checked("A target's layer", k, int, 0), own) for k, own in target.items()]
        return {layer: _curvature(name, own) for layer, own in sorted(layers)}
    if (
        isinstance(target, Iterable)
        and not isinstance(target, str)
        and getattr(target, "ndim", None) != 0
    ):
        if not (listed := [_curvature(name, own) for own in target]):
            raise OptionError(name, given, "give at least one, or leave the option out")
        return listed
    return given if hasattr(given, "run") else _curvature(name, target)


def _curvature(name: str, given: Any) -> float:
    if (value := float(checked(name, given, float))) > 1:
        raise OptionError(name, given, "curvature is at most 1, so give a lower one")
    return value


def figure_formats(figures: Any) -> list[str]:
    names = figures.split(",") if isinstance(figures, str) else figures
    formats = [str(name).strip().lower() for name in names] if isinstance(names, Iterable) else [""]
    if formats != ["none"] and not set(formats) <= set(FIGURE_FORMATS):
        raise OptionError("figures", figures, "give any of png, svg and pdf, or none")
    return [name for name in dict.fromkeys(formats) if name != "none"]


def read_settings(name: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    words = [given] if isinstance(given, str) else list(given)
    if wrong := [word for word in words if "=" not in word]:
        raise OptionError(name, wrong[0], "write it as NAME=VALUE")
    return dict(word.split("=", 1) for word in words)


def read_probe_settings(name: str, given: Any) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    found: dict[str, dict[str, Any]] = {}
    for key, value in read_settings(name, given).items():
        probe, dot, own = key.partition(".")
        if not dot:
            raise OptionError(name, key, "it names no probe, so write it as in pgd.steps=10")
        found.setdefault(probe, {})[own] = value
    return found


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
    return [str(own) for own in names] or None
