"""Options in a run's record: writing them, reading them back, and comparing two sets."""

import json
from collections.abc import Collection, Mapping
from dataclasses import Field, fields, is_dataclass, replace
from typing import Any

from curvgraph.options.declaring import declared


def recorded_options(options: Any) -> dict[str, Any]:
    """Return the options that a run records, in the form in which its record stores them."""
    return {
        option_field.name: _as_recorded(option_field, getattr(options, option_field.name))
        for option_field in fields(options)
        if declared(option_field).is_recorded
    }


def restored_options(recorded: Mapping[str, Any], group: Any) -> dict[str, Any]:
    """Return the options of `group` that a record can give back, as keyword arguments."""
    restored = {}
    for option_field in fields(group):
        details = declared(option_field)
        value = recorded.get(option_field.name)
        if value is None or details.given_again or not details.is_recorded:
            continue
        default: Any = option_field.default
        is_group = is_dataclass(default)
        restored[option_field.name] = replace(default, **value) if is_group else value
    return restored


def option_differences(
    earlier: Mapping[str, Any], now: Mapping[str, Any], group: Any, unknown: Collection[str] = ()
) -> list[str]:
    """Describe the recorded options of `group` that differ, although they must not.

    An option that a record lacks has its default, unless it is among the `unknown` ones.
    """
    differences = []
    for option_field in fields(group):
        name = option_field.name
        details = declared(option_field)
        is_compared = details.is_recorded and not (details.may_change or details.compared_by)
        if not is_compared or name in unknown:
            continue
        default = _as_recorded(option_field, option_field.default)
        old_value, new_value = earlier.get(name, default), now.get(name, default)
        if is_dataclass(option_field.default):
            differences += option_differences(old_value, new_value, option_field.default)
        elif old_value != new_value:
            differences.append(f"{name} {old_value} against {new_value}")
    return differences


def _as_recorded(option_field: Field[Any], value: Any) -> Any:
    write = declared(option_field).write
    if write is not None and value is not None:
        value = write(value)
    return json.loads(json.dumps(value, default=repr))  # JSON turns a tuple into a list.
