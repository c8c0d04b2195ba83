import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.profiling import PROFILE
from curvgraph_cli.main import main

VERBS = ["profile", "finetune", "probe", "compare", "plot", "export"]


@pytest.mark.parametrize(
    "arguments", [[], ["--help"], ["--version"], *([verb, "--help"] for verb in VERBS)]
)
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "curvgraph_cli", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "numba", "pandas", "numpy"}
    assert "curvgraph" in process.stdout
    assert "bool" not in process.stdout


def test_built_in_samples(bert_folder, vit_folder, capsys):
    for model in (bert_folder, vit_folder, vit_folder):
        assert main(["profile", model, "--edges", "4", "--figures", "none"]) == 0
    input_counts = sorted(len(cg.Report.load(run).inputs) for run in Path("reports").iterdir())
    assert input_counts == [3, 3, 24]
    assert "Saved in reports" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_grc_summary_has_the_median(bert_folder, capsys):
    pytest.importorskip("GraphRicciCurvature")
    flags = "--graph grc --limit 1 --layers 0 --heads 0 --figures none --out run"
    assert main(["profile", bert_folder, *flags.split()]) == 0
    assert f" {cg.Report.load('run').heads['median'].item():.3f} " in capsys.readouterr().out


def test_flags_reach_the_profile(bert_folder):
    flags = (
        "--edges geodesic --layers 1 --heads 0-1 --drop-special --length log --measure symmetric"
    )
    flags += " --laziness 0.25 --min-weight 1e-4 --top-k 3 --max-length 7 --seed 4 --save-edges"
    texts = [word for text in tiny.TEXTS for word in ("--text", text)]
    assert main(["profile", bert_folder, "--out", "run", *texts, *flags.split()]) == 0
    spec = cg.GraphSpec(
        length="log",
        measure="symmetric",
        laziness=0.25,
        min_weight=1e-4,
        top_k=3,
        drop_special=True,
    )
    expected = cg.profile(
        bert_folder, tiny.TEXTS, spec=spec, edges="geodesic", layers=1, max_length=7, seed=4
    )
    actual = cg.Report.load("run")
    assert_frame_equal(actual.heads, expected.heads)
    assert (cg.GraphSpec(**actual.run["spec"]), actual.run["seed"]) == (spec, 4)
    assert len(actual.edges) == actual.heads.n_edges.sum()


def test_text_is_always_text(bert_folder, capsys):
    assert main(["profile", bert_folder, "--text", "[/red] cat.png", "--out", "[bold]run"]) == 0
    assert "Saved in [bold]run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data missing.csv", "missing.csv does not exist"),
        ("--data a.txt --text b", "keep one"),
        ("--layers 2", "no layer 2: choose layers from 0 to 1"),
        ("--heads 0,7", "no head 7"),
        ("--layers 3-1", "ranges"),
        ("--edges some", "all, geodesic"),
        ("--limit 0", "--limit"),
        ("--max-length 2", "special tokens"),
        ("--max-length 40000", "limit of 32,768"),
        ("--device abacus", "give auto or cpu"),
        ("--figures gif", "any of png, svg and pdf"),
        ("--resume", "give --out"),
        ("--dtype int8", "choose from float32"),
        ("--encoding klingon", "--encoding is 'klingon'"),
        ("--laziness 2", "--laziness is 2.0: give a number from 0 to 1"),
        ("--measures absent.py", "absent.py cannot be run"),
        ("--no-such-flag", "--no-such-flag"),
    ],
)
def test_bad_flags_get_one_line_and_write_nothing(bert_folder, failure, flags, message):
    assert message in failure("profile", bert_folder, *flags.split())
    assert not list(Path().iterdir())


def test_the_wrong_model(bert_folder, vit_folder, failure):
    tiny.model("resnet", hidden_sizes=[4], depths=[1], embedding_size=4).save_pretrained("resnet")
    tiny.images(1)[0].save("photo.jpg")
    assert "no attention layers: use a transformer" in failure("profile", "resnet")
    assert "check the spelling" in failure("profile", "gogle/bert")
    assert "reads text, but photo.jpg holds images" in failure(
        "profile", bert_folder, "--data", "photo.jpg"
    )
    assert "reads images, but" in failure("profile", vit_folder, "--text", "a cat")


def test_an_existing_run_is_refused_before_the_model_is_opened(bert_folder, failure):
    command = ["--text", "a cat", "--out", "run"]
    assert main(["profile", bert_folder, *command]) == 0
    assert "--overwrite" in failure("profile", "no/model", *command)
    assert main(["profile", bert_folder, *command, "--overwrite"]) == 0


@pytest.mark.parametrize("table", [table.name for table in PROFILE.tables])
def test_export(bert_folder, failure, table):
    report = cg.profile(bert_folder, ["= NA 007"], save_edges=True, save_tokens=True)
    report.save("run", figures="none")
    for format in ("csv", "parquet", "json"):
        assert main(["export", "run", "--table", table, "--format", format]) == 0
    expected = getattr(report, table)
    assert Path(f"run-{table}.csv").read_bytes() == Path(f"run/{table}.csv").read_bytes()
    from_parquet = pd.read_parquet(f"run-{table}.parquet")
    # An integer column without gaps comes back plain, and pandas 2 reads text as objects.
    dtypes = expected.dtypes[(from_parquet.dtypes == "object") | (expected.dtypes == "Int64")]
    assert_frame_equal(from_parquet.astype(dtypes), expected, check_exact=True)
    records = json.loads(Path(f"run-{table}.json").read_text(), parse_constant=pytest.fail)
    assert_frame_equal(pd.DataFrame(records).astype(expected.dtypes), expected, check_exact=True)
    assert "exists" in failure("export", "run", "--table", table)


def test_compare(bert_folder, failure, capsys):
    for name, length in (("a", "inverse"), ("b", "hop")):
        cg.profile(bert_folder, spec=cg.GraphSpec(length=length), out=name, figures="none")
    assert main(["compare", "a", "a", "--out", "same", "--figures", "none"]) == 0
    assert "differs significantly in 0 of 4 heads" in capsys.readouterr().out
    assert main(["export", "same", "--table", "layers"]) == 0
    assert pd.read_csv("same-layers.csv").difference.tolist() == [0, 0]
    assert "length inverse against hop" in failure("compare", "a", "b")
    assert "which is a comparison" in failure("compare", "a", "same")
    assert "already holds a run" in failure("compare", "a", "a", "--out", "same")
    assert "not a run of this kind" in failure("compare", "a", "a", "--out", "b", "--overwrite")


def test_export_of_what_is_not_there(bert_folder, failure):
    cg.profile(bert_folder, ["a cat"]).save("run", figures="none")
    assert "--save-edges" in failure("export", "run", "--table", "edges")
    assert "--save-edges" in failure(
        "export", "run", "--out", "a.graphml", "--layer", 0, "--head", 0
    )
    assert "give --layer and --head" in failure("export", "run", "--format", "graphml")
    assert "exported whole" in failure("export", "run", "--layer", 0)
    assert "not a finished run" in failure("export", "elsewhere")
    assert "does not suit" in failure("export", "run", "--out", "a.csv", "--format", "json")
