"""The oldest versions that are tested are the oldest that pyproject.toml admits."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def versions(lines, operator):
    """Return, by package, the version that these requirements give after `operator`."""
    return {
        canonicalize_name(requirement.name): Version(bound.version)
        for requirement in map(Requirement, lines)
        for bound in requirement.specifier
        if bound.operator == operator
    }


def pinned(file):
    lines = (ROOT / file).read_text("utf-8").splitlines()
    return versions((line for line in lines if line and not line.startswith("#")), "==")


@pytest.mark.parametrize(
    "line", [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["lora"]]
)
def test_a_dependency_is_pinned_at_its_floor(line):
    [(name, floor)] = versions([line], ">=").items()
    # Another build of torch would be gigabytes more to download.
    expected = pinned("constraints.txt")[name] if name == "torch" else floor
    assert pinned("constraints-floors.txt")[name] == expected
