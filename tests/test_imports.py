"""Imports point one way, as docs/architecture.md says. Imports inside functions count too."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LEVELS = [
    ["errors", "notes", "paths", "columns", "statistics"],
    ["options", "kinds"],
    ["parallel"],
    ["geometry", "origins"],
    ["contents", "packing"],
    ["inputs", "models"],
    ["attention", "measures", "reporting"],
    ["runs"],
    ["profiling", "networks"],
    ["comparing", "history", "ablation", "attribution", "probes", "regularizing", "grc"],
    ["groups", "finetuning", "watching"],
    ["compare_runs"],
]


def modules(folder):
    """Return the path of each module in the folder, by its dotted name."""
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
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in LIBRARY else node.module


def curvgraph_imports(paths):
    """Return, for each module, the modules of curvgraph that it imports."""
    return {
        name: {other for other in imported_by(path) if other.startswith("curvgraph")}
        for name, path in paths.items()
    }


def test_a_part_imports_only_lower_ones():
    level = {f"curvgraph.{part}": k for k, parts in enumerate(LEVELS) for part in parts}
    for name, others in curvgraph_imports(LIBRARY).items():
        importer, *imported = (".".join(module.split(".")[:2]) for module in (name, *others))
        if name != "curvgraph":
            not_lower = [
                part for part in imported if part != importer and level[part] >= level[importer]
            ]
            assert not_lower == [], name


def test_the_solver_imports_none_of_the_geometry_that_uses_it():
    for name, others in curvgraph_imports(modules("curvgraph/geometry/solver")).items():
        assert all(".solver" in other for other in others if ".geometry" in other), name


def test_no_module_is_in_a_cycle():
    assert set(TopologicalSorter(curvgraph_imports(LIBRARY)).static_order()) == set(LIBRARY)


def test_the_study_uses_the_public_interface_alone():
    assert set().union(*curvgraph_imports(modules("study")).values()) == {
        "curvgraph",
        "curvgraph_cli.main",
    }


def test_the_command_line_starts_without_the_heavy_libraries():
    script = "import sys, curvgraph_cli.main as cli; cli.make_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "curvgraph.ablation.options" in loaded
    assert not {"numpy", "pandas", "torch"} & set(loaded)


def test_one_file_uses_the_private_methods_of_the_trainer():
    from transformers import Trainer

    private = {name for name in vars(Trainer) if name.startswith("_") and not name.endswith("__")}
    sources = {name: path.read_text("utf-8") for name, path in LIBRARY.items()}
    users = {
        name
        for name, source in sources.items()
        if "Trainer" in source and private & set(re.findall(r"\w+", source))
    }
    assert users == {"curvgraph.models.transformers_internals"}


def test_no_variable_has_a_name_that_says_nothing():
    for name, path in (LIBRARY | modules("cli")).items():
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        variables = {node.id for node in nodes if isinstance(node, ast.Name)}
        variables |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        assert not variables & {"own", "found"}, name
