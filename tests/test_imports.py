"""Imports point one way, as docs/architecture.md says. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LEVELS = [
    ["errors", "intervals", "paths"],
    ["options", "stats"],
    ["parallel", "option_values"],
    ["geometry"],
    ["config", "contents", "packing"],
    ["storage", "models", "inputs"],
    ["measures", "reporting"],
    ["results"],
    ["profiling", "probes", "groups", "networks"],
    ["training", "ablation", "comparisons", "grc"],
    ["previews"],
]


def modules(folder):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / folder).rglob("*.py")
    }


LIBRARY = modules("curvgraph")


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in LIBRARY else node.module


def own_imports(paths):
    return {
        name: {other for other in imported_by(path) if other.startswith("curvgraph")}
        for name, path in paths.items()
    }


def test_a_part_imports_only_lower_ones():
    level = {f"curvgraph.{part}": k for k, parts in enumerate(LEVELS) for part in parts}
    for name, others in own_imports(LIBRARY).items():
        own, *theirs = (".".join(module.split(".")[:2]) for module in (name, *others))
        if name != "curvgraph":
            assert [part for part in theirs if part != own and level[part] >= level[own]] == [], (
                name
            )


def test_the_solver_imports_none_of_the_geometry_that_uses_it():
    for name, others in own_imports(modules("curvgraph/geometry/solver")).items():
        assert all(".solver" in other for other in others if ".geometry" in other), name


def test_no_module_is_in_a_cycle():
    assert set(TopologicalSorter(own_imports(LIBRARY)).static_order()) == set(LIBRARY)


def test_the_study_uses_the_public_interface_alone():
    assert set().union(*own_imports(modules("study")).values()) == {
        "curvgraph",
        "curvgraph_cli.main",
    }
