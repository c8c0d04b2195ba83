import doctest
import inspect
import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
import transformers
import typer
from PIL import Image

import curvgraph as cg
from curvgraph_cli.main import main, make_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
EXAMPLES = [
    pytest.param(
        code, id=f"{page.stem}-{k}", marks=[pytest.mark.checkpoints] if "google/" in code else []
    )
    for page in PAGES
    for k, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


EXPORTED = {name: getattr(cg, name) for name in cg.__all__ if name != "probes"}
FUNCTIONS = {name: member for name, member in EXPORTED.items() if not isinstance(member, type)}
FUNCTIONS |= {name: getattr(cg.probes, name) for name in cg.probes.__all__}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_gives_the_arguments_the_result_and_an_example(name):
    text = inspect.getdoc(FUNCTIONS[name])
    signature = inspect.signature(FUNCTIONS[name])
    undocumented = [
        argument for argument in signature.parameters if not re.search(rf"\n +{argument}: \S", text)
    ]
    assert undocumented == []
    assert "Returns:" in text or signature.return_annotation is None
    assert "Example:" in text


@pytest.mark.checkpoints
@pytest.mark.parametrize("exported", EXPORTED)
def test_the_example_of_a_docstring_runs(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["samples"])
    name = "google/bert_uncased_L-2_H-128_A-2"
    model = transformers.AutoModel.from_pretrained(name)
    batch = transformers.AutoTokenizer.from_pretrained(name)(["It rained."], return_tensors="pt")
    namespace = {"name": name, "model": model, "batch": batch, "cg": cg, "np": np, "nx": nx}
    namespace |= {"torch": torch, "transformers": transformers, "__name__": __name__}
    text = inspect.getdoc(EXPORTED[exported])
    example = doctest.DocTestParser().get_doctest(text, namespace, "", "", 0)
    outcome = doctest.DocTestRunner().run(example)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


def commands_in(block):
    """Return the arguments of each line that calls curvgraph."""
    lines = re.findall(r"^(?:curvgraph|.* -m curvgraph_cli) (.*)", block.replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True) for line in lines]


BLOCKS = {
    f"{page.stem}-{k}": commands
    for page in PAGES
    for k, block in enumerate(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S))
    if (commands := commands_in(block))
}
# These blocks have no placeholder in capitals, so they can run as they stand.
COMPLETE = [name for name, commands in BLOCKS.items() if not re.search("[A-Z]{3}", str(commands))]


@pytest.mark.parametrize("name", BLOCKS)
def test_commands_have_only_flags_that_exist(name):
    for verb, *arguments in BLOCKS[name]:
        typer.main.get_command(make_app()).commands[verb].make_context(verb, arguments)


@pytest.mark.checkpoints
@pytest.mark.parametrize("name", COMPLETE)
def test_commands_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["samples"])
    assert [main(arguments) for arguments in BLOCKS[name]] == [0] * len(BLOCKS[name])
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.checkpoints
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_leads_to_the_figure_that_it_shows(guide, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = guide.read_text("utf-8")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, {})
        else:
            assert {main(arguments) for arguments in commands_in(block)} == {0}
    assert "Warning" not in capsys.readouterr().out
    [(shown_path, written_path)] = re.findall(r'!\[.*\]\((.*) "(.*)"\)', page)
    with Image.open(guide.parent / shown_path) as shown, Image.open(written_path) as written:
        assert shown.size == written.size


def test_the_page_of_columns_is_what_the_declarations_give():
    written = runpy.run_path(ROOT / "docs/write_columns.py")["columns_page"]()
    assert (ROOT / "docs/columns.md").read_text("utf-8") == written, "run make docs"


def test_every_probe_and_variant_is_explained_with_its_options():
    from curvgraph.attention.variants.base import _KINDS, _is_built_in
    from curvgraph.probes.catalogue import PROBES

    variants = {name: kind for name, kind in _KINDS.items() if _is_built_in(kind)}
    for file, kinds in (("probes", PROBES), ("variants", variants)):
        page = (ROOT / f"docs/{file}.md").read_text("utf-8")
        names = [*kinds, *(option.name for kind in kinds.values() for option in fields(kind))]
        assert [name for name in names if not re.search(f"`{name}[`=]", page)] == []


def test_links_lead_somewhere():
    """Links are resolved as GitHub does it, since the site also accepts anchors of its own."""
    for page in [*PAGES, *GUIDES]:
        for file, anchor in re.findall(
            r'\]\((?!https?:)([^)#]*?)(?:#([^)]*)| "[^"]*")?\)', page.read_text("utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in anchors, (page.name, file, anchor)
