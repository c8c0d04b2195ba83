import pytest

import curvgraph as cg
import tiny

HOSTILE = "</script><img src=x onerror=alert(1)> $\\frac{$ _"


@pytest.fixture(scope="package")
def report():
    model = tiny.model("bert")
    model.name_or_path = HOSTILE
    texts = ["= - ' <script> $ NA 007", f"the cat {HOSTILE}"]
    return cg.profile(model, texts, processor=tiny.tokenizer(), save_edges=True)


@pytest.fixture(scope="package")
def image_report():
    return cg.profile(tiny.model("vit"), **tiny.data("vit"))
