"""Models are loaded by name from a mock hub. It is a function, so no socket is opened."""

import hashlib
import re

import peft
import pytest
import torch
import transformers
from huggingface_hub.utils import _http
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny

httpx = getattr(_http, "httpx2", None) or _http.httpx  # whichever this huggingface_hub uses


class Hub:
    """A mock hub that serves folders by name and revision.

    If `failure` is set, it is the answer to every request whose path contains `failing`.
    """

    def __init__(self):
        self.folders = {}
        self.failure = None
        self.failing = ""

    def __call__(self, request):
        path = request.url.path
        if self.failure and self.failing in path:
            if isinstance(self.failure, Exception):
                raise self.failure
            return refusal(*self.failure)
        name, revision, file = re.match(
            r"(?:/api/models)?/([^/]+/[^/]+)(?:/\w+/([^/]+))?/?(.*)", path
        ).groups()
        branches = [branch for repository, branch in self.folders if repository == name]
        if not branches:
            return refusal(404, "RepoNotFound")
        wanted = revision or "main"
        matches = [branch for branch in branches if wanted in (branch, commit(name, branch))]
        if not matches:
            return refusal(404, "RevisionNotFound")
        folder = self.folders[name, matches[0]]
        sha = commit(name, matches[0])
        headers = {"X-Repo-Commit": sha}
        if "/tree/" in path:
            return httpx.Response(200, json=[])
        if path.startswith("/api/"):
            return httpx.Response(200, json={"id": name, "sha": sha, "siblings": []})
        if not (folder / file).is_file():
            return httpx.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = (folder / file).read_bytes()
        headers["ETag"] = hashlib.sha1(content).hexdigest()
        return httpx.Response(200, headers=headers, content=content)


def refusal(status, code=""):
    return httpx.Response(status, headers={"X-Error-Code": code})


def commit(name, revision):
    """Return the made-up commit hash of a revision."""
    return hashlib.sha1(f"{name}@{revision}".encode()).hexdigest()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    served = Hub()
    for seed, revision in enumerate(["main", "old"]):
        folder = tiny.save_fixed(tmp_path / revision, "bert", seed=seed)
        served.folders["own/base", revision] = folder
    client = httpx.Client(transport=httpx.MockTransport(served))
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", lambda: client)
    monkeypatch.setattr(client, "close", lambda: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return served


def heads(model, **options):
    return cg.profile(model, tiny.TEXTS, device="cpu", **options).heads


def adapted(revision):
    """Return a LoRA adapter with random weights on this revision of the base model."""
    torch.manual_seed(0)
    base = transformers.AutoModel.from_pretrained("own/base", revision=revision)
    config = peft.LoraConfig(r=2, target_modules=["query"], init_lora_weights=False)
    return peft.get_peft_model(base, config, revision=revision)


def test_an_adapter_is_merged_into_the_revision_that_it_names(hub, tmp_path):
    model = adapted("old")
    folder = tmp_path / "adapter"
    model.save_pretrained(folder)
    (hub.folders["own/base", "main"] / "tokenizer.json").write_text("not the one to read")
    hub.folders["own/adapter", "v2"] = folder
    expected = heads(model.merge_and_unload(), processor=tiny.tokenizer())
    assert_frame_equal(heads(folder), expected)
    report = cg.profile("own/adapter", tiny.TEXTS, revision="v2", device="cpu")
    assert_frame_equal(report.heads, expected)
    assert report.run["model"]["revision"] == commit("own/adapter", "v2")
    on_main = heads(folder, revision="main", processor=tiny.tokenizer())
    assert not on_main.entropy.equals(expected.entropy)


def test_an_adapter_on_the_hub_keeps_its_variant_and_its_tokenizer(hub, tmp_path):
    model = adapted("main")
    folder = tmp_path / "adapter"
    with cg.vary_attention(model, "twicing"):
        model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    (hub.folders["own/base", "main"] / "tokenizer.json").write_text("not the one to read")
    hub.folders["own/adapter", "main"] = folder
    assert cg.profile("own/adapter", tiny.TEXTS).run["model"]["attention"]["name"] == "twicing"


@pytest.mark.parametrize("failing", ["", "model.safetensors", "tokenizer"])
@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((403, "GatedRepo"), "own/base is gated"),
        ((403,), "denies access to own/base"),
        ((429,), "limits your requests"),
        ((503,), "try again later"),
        (httpx.ConnectError("no route"), "cannot be reached"),
    ],
)
def test_each_failure_of_the_hub_is_named(hub, failing, failure, message):
    hub.failing, hub.failure = failing, failure
    with pytest.raises(cg.CurvgraphError, match=message):
        heads("own/base")


def test_a_wrong_name_a_wrong_revision_and_offline_mode(hub, monkeypatch):
    for name in ("own/bsae", "no/such/folder"):
        with pytest.raises(cg.CurvgraphError, match="has no such model"):
            heads(name)
    with pytest.raises(cg.CurvgraphError, match="own/base has no revision new"):
        heads("own/base", revision="new")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(cg.CurvgraphError, match="offline mode is on"):
        heads("own/base")


def test_a_repository_without_a_config(hub, tmp_path):
    (tmp_path / "main" / "config.json").unlink()
    with pytest.raises(cg.CurvgraphError, match=r"has no config\.json"):
        heads("own/base")
    hub.failure = (404,)
    with pytest.raises(cg.CurvgraphError, match=r"such as config\.json is missing"):
        heads("own/other")


def test_a_cached_model_needs_no_connection(hub):
    expected = heads("own/base")
    hub.failure = httpx.ConnectError("no route")
    assert_frame_equal(heads("own/base"), expected)


def test_a_lora_checkpoint_names_the_commit_that_it_was_trained_on(hub, tmp_path):
    rows = [
        {"text": f"{pet} {text}", "label": pet} for pet in ("cat", "dog") for text in tiny.TEXTS
    ]
    quick = {"max_steps": 2, "save_steps": 1, "profile_inputs": 1, "figures": "none"}
    cg.finetune("own/base", rows * 3, revision="old", lora=2, out=tmp_path / "run", **quick)
    saved = peft.PeftConfig.from_pretrained(next((tmp_path / "run/checkpoints").iterdir()))
    assert saved.revision == commit("own/base", "old")
