import re
from pathlib import Path

import pytest

from curvgraph.reporting.schema import COLUMNS, TRAINING_COLUMNS

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{k}", marks=[pytest.mark.checkpoints] * ("google/" in code))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for k, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_every_column_is_explained():
    page = (ROOT / "docs/curvature.md").read_text("utf-8")
    assert [name for names in COLUMNS.values() for name in names if f"`{name}`" not in page] == []
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    assert [name for name in TRAINING_COLUMNS if f"`{name}`" not in page] == []
