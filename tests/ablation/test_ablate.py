import logging

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.runs.journal import Journal
from curvgraph_cli.main import main

WORDS = tiny.WORDS.split()
TOKENIZER = tiny.chat_tokenizer()
TEXTS = [" ".join(WORDS[k : k + 4 + k % 3]) for k in range(8)]
LLAMA = tiny.language_model(num_attention_heads=4, head_dim=4)


def ablate(model=LLAMA, data=TEXTS, **options):
    return cg.ablate(
        model, data, **{"processor": TOKENIZER, "draws": 2, "calibration": 3} | options
    )


def parts(ablation, data=TEXTS):
    """Return an ablation's calibration inputs as a batch, and the texts that it scored."""
    calibration = [data[k] for k in ablation.run["calibration_inputs"]]
    return tiny.batch("llama", calibration), [data[k] for k in ablation.inputs.input]


def log_probabilities(model, text):
    return model(**TOKENIZER(text, return_tensors="pt")).logits[0].log_softmax(-1).detach()


def test_the_kl_and_the_loss_are_those_of_removing_the_ranked_heads():
    ablation = ablate(by="entropy:highest,random", shares=[0, 0.25])
    calibration, scored = parts(ablation)
    assert sorted([*ablation.run["calibration_inputs"], *ablation.inputs.input]) == list(range(8))
    profiled = cg.profile(
        LLAMA, [TEXTS[k] for k in ablation.run["calibration_inputs"]], processor=TOKENIZER
    )
    assert_allclose(ablation.heads.entropy, profiled.heads.entropy)
    intact = [log_probabilities(LLAMA, text)[:-1] for text in scored]
    heads = ablation.heads.nlargest(2, "entropy")[["layer", "head"]].to_numpy().tolist()
    with cg.ablate_heads(LLAMA, heads, calibration):
        ablated = [log_probabilities(LLAMA, text)[:-1] for text in scored]
    kl = [
        torch.nn.functional.kl_div(after, before, reduction="batchmean", log_target=True)
        for before, after in zip(intact, ablated, strict=True)
    ]
    loss = [
        torch.nn.functional.nll_loss(log_probs, torch.tensor(TOKENIZER(text).input_ids[1:]))
        for log_probs, text in zip(ablated, scored, strict=True)
    ]
    row = ablation.curves.query("by == 'entropy' and share == 0.25").iloc[0]
    assert (row.order, row.n_heads) == ("highest", 2)
    assert_allclose([row.kl, row.loss], [np.mean(kl), np.mean(loss)], rtol=1e-4)
    assert row.ci_low < row.kl < row.ci_high
    assert ablation.curves.query("share == 0").kl.tolist() == [0, 0, 0]
    draws = ablation.samples.query("by == 'random' and share == 0.25").groupby("draw").kl.mean()
    assert draws.nunique() == 2
    assert ablation.curves.kl.iloc[-1] == pytest.approx(draws.mean())


def test_ablating_nothing_changes_nothing():
    ablation = ablate(heads=[])
    assert ablation.samples.kl.eq(0).all()
    assert "no head gives a KL divergence of 0," in repr(ablation)


def test_gradient_importance_is_the_slope_of_the_loss():
    model = tiny.language_model(num_attention_heads=4, head_dim=4).double()
    ablation = ablate(model, by="gradient:lowest", replacement="zero", shares=0.5)
    slopes = []
    projection = model.model.layers[0].self_attn.o_proj
    for text in (TEXTS[k] for k in ablation.run["calibration_inputs"]):
        ids = TOKENIZER(text, return_tensors="pt").input_ids
        gate = torch.ones(4, requires_grad=True)
        with projection.register_forward_pre_hook(
            lambda _, args, gate=gate: args[0] * gate.repeat_interleave(4)
        ):
            slopes += torch.autograd.grad(model(ids, labels=ids).loss, gate)
    assert_allclose(ablation.heads.gradient[:4], torch.stack(slopes).abs().mean(0), rtol=1e-4)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_influence_foretells_the_kl_of_each_head_alone():
    model = tiny.language_model(num_attention_heads=4, head_dim=4)
    for layer in model.model.layers:  # The heads now differ a hundredfold in their effect.
        scales = torch.tensor([0.3, 0.01, 0.1, 0.03])
        layer.self_attn.o_proj.weight.data *= scales.repeat_interleave(4)
    heads = ablate(
        model, TEXTS * 2, by="influence:lowest", shares=0.5, each=True, calibration=8
    ).heads
    assert np.abs(np.log(heads.influence / heads.kl)).max() < np.log(5)
    assert heads.kl.max() > 100 * heads.kl.min()


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name != "whisper"])
def test_every_family_is_ranked_and_scored_whatever_the_batch_size(family):
    arguments = tiny.data("vit" if family == "clip" else family)
    options = {"by": "influence:lowest,gradient:lowest", "shares": 0.5, "draws": 1}
    arguments["data"] = [*arguments["data"], *arguments["data"][::-1]]
    one, many = (
        cg.ablate(tiny.model(family), **arguments, **options, batch_size=size) for size in (1, 4)
    )
    assert one.curves.kl[0] == 0 < one.curves.kl[1:].min()
    assert (one.heads[["influence", "gradient"]] > 0).all(axis=None)
    assert_frame_equal(one.heads, many.heads, rtol=2e-3, atol=1e-7)
    assert_frame_equal(one.samples, many.samples, rtol=2e-3, atol=1e-7)


def test_a_classifier_is_scored_on_its_labels_and_named_heads_meet_as_many_random_ones():
    model = tiny.model("bert", transformers.AutoModelForSequenceClassification)
    rows = [{"text": text, "label": k % 2 if k else None} for k, text in enumerate(TEXTS)]
    ablation = ablate(model, rows, heads="1.0", each=True)
    calibration, _ = parts(ablation)
    with cg.ablate_heads(model, [(1, 0)], calibration):
        is_correct = [
            log_probabilities(model, TEXTS[k]).argmax() == k % 2 for k in ablation.inputs.input if k
        ]
    curves = ablation.curves.set_index("by")
    assert curves.n_heads.to_dict() == {"intact": 0, "named": 1, "random": 1}
    assert curves.accuracy["named"] == pytest.approx(np.mean(is_correct))
    assert ablation.heads.kl.dropna().to_dict() == {2: curves.kl["named"]}


def test_a_masked_model_is_scored_on_masked_tokens_and_a_chat_on_its_answer():
    model = tiny.model("bert", transformers.AutoModelForMaskedLM)
    seen_ids = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: seen_ids.append(args[0]))
    assert ablate(model, heads="0.0").run["scored"] == "the masked tokens"
    assert all((ids == TOKENIZER.mask_token_id).sum(1).eq(1).all() for ids in seen_ids)
    ablation = ablate(data=[tiny.chat(text, "the dog") for text in TEXTS[:2]], heads="0.0")
    ids = TOKENIZER.apply_chat_template(
        tiny.chat(TEXTS[ablation.inputs.input[0]], "the dog"), return_tensors="pt"
    ).input_ids
    expected = torch.nn.functional.cross_entropy(LLAMA(ids).logits[0, -4:-2], ids[0, -3:-1])
    assert ablation.curves.loss[0] == pytest.approx(expected.item(), rel=1e-5)


def test_a_measure_of_your_own_ranks_the_heads_and_a_long_run_says_so(monkeypatch, caplog):
    cg.register_measure("first_key")(lambda attention: attention[:, 0].mean())
    monkeypatch.setattr("curvgraph.ablation.run._LONG_SECONDS", 0)
    with caplog.at_level(logging.WARNING, "curvgraph"):
        ablation = ablate(by="first-key", shares=0.5)
    assert ablation.curves.order.tolist() == ["", "highest", "lowest", ""]
    assert "runs each input 5 times" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "size"}, "choose from influence, gradient, value-curvature"),
        ({"by": "entropy:first"}, ":highest or :lowest"),
        ({"by": "lookback-ratio"}, "No head has a value"),
        ({"shares": "20"}, "from 0 to 1"),
        ({"heads": "9.0"}, "no head 9.0"),
        ({"data": TEXTS[:1]}, "two or more"),
    ],
)
def test_what_is_refused_leaves_nothing(options, message, tmp_path):
    with pytest.raises(cg.CurvgraphError, match=message):
        ablate(**options, out=tmp_path / "run")
    assert not list(tmp_path.glob("run/*"))


@pytest.fixture
def command(bert_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    flags = "--data a.txt --by value-curvature,influence --batch-size 2 --threads 1 --each"
    return ["ablate", bert_folder, *flags.split(), "--figures", "none", "--out"]


def test_a_classifier_on_unlabelled_texts_records_the_same_inputs_each_time():
    model = tiny.model("bert", transformers.AutoModelForSequenceClassification)
    first, second = (ablate(model, processor=tiny.tokenizer(), by="random") for _ in range(2))
    assert first.run["data"]["checksum"] == second.run["data"]["checksum"]


def test_the_command_resumes_and_draws(command, tmp_path, monkeypatch, capsys):
    assert main([*command, "whole"]) == 0
    assert "Removing 2 of 4 heads, the" in capsys.readouterr().out
    commit = Journal.commit
    commits = []

    def interrupted(journal):
        commit(journal)
        if (tmp_path / "run/unfinished/calibration.safetensors").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "commit", interrupted)
        assert main([*command, "run"]) != 0
        patch.setattr(
            "curvgraph.ablation.run.mean_outputs", lambda *_: pytest.fail("calibrated again")
        )
        patch.setattr(Journal, "commit", lambda journal: commits.append(commit(journal)))
        for changed_flags in (["--shares", "0.5"], ["--by", "gradient"], ["--calibration", "1"]):
            assert main([*command, "run", "--resume", *changed_flags]) == 1
        assert main([*command, "run", "--resume"]) == 0
    assert len(commits) == 1
    for name in ("curves.csv", "heads.csv", "samples.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    (tmp_path / "a.txt").write_text("\n".join(TEXTS[::-1]))
    assert main([*command, "run", "--resume"]) == 1
    assert main(["plot", "run"]) == 0
    assert len(list(tmp_path.glob("run/figures/*.png"))) == 3
    assert b"mathdefault" not in cg.Ablation.load("run").plot().encoded("svg")


def test_two_processes_give_the_tables_of_one(command, torchrun):
    assert main([*command, "one"]) == 0
    torchrun("-m", "curvgraph_cli", *command, "two")
    assert_frame_equal(*(cg.Ablation.load(folder).samples for folder in ("one", "two")))
