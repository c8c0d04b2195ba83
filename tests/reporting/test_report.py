import csv
import errno
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.columns import INPUT_COLUMNS
from curvgraph.profiling import PROFILE
from curvgraph.runs.tables import make_table
from curvgraph_cli.main import main

TABLES = [table.name for table in PROFILE.tables]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def saved(report, folder, **options):
    return report.save(folder, figures="none", **options)


def changed(report, **tables):
    """A copy of the report with these tables replaced, and without edges, tokens or examples."""
    tables = {
        name: getattr(report, name) for name in TABLES if name not in ("edges", "tokens")
    } | tables
    return cg.Report(report.run, tables, {"examples": []})


def test_a_report_comes_back_unchanged(report, tmp_path):
    loaded = cg.Report.load(saved(report, tmp_path / "new" / "run"))
    assert loaded.run == report.run
    for name in TABLES:
        assert_frame_equal(getattr(loaded, name), getattr(report, name), check_exact=True)


def test_the_columns_of_heads_csv(report, tmp_path):
    header = (saved(report, tmp_path) / "heads.csv").read_text().splitlines()[0]
    assert header == (
        "stack,layer,head,n_inputs,n_edges,mean,ci_low,ci_high,std,min,q05,q25,median,q75,q95,max,"
        "frac_negative,entropy,variance_total,variance_queries,sink_mass,"
        "log_self_attention,lookback_ratio,prompt_mass,contraction,forman,max_logit"
    )


@given(st.lists(st.text() | st.text("=+-@'\"\r\n\t, NA07"), min_size=1, max_size=5))
def test_any_text_stays_text(report, tmp_path_factory, names):
    inputs = make_table(
        INPUT_COLUMNS, [(k, name, False, "007", k, k) for k, name in enumerate(names)]
    )
    folder = saved(changed(report, inputs=inputs), tmp_path_factory.mktemp("run"))
    assert cg.Report.load(folder).inputs.name.tolist() == names
    with (folder / "inputs.csv").open(newline="", encoding="utf-8") as file:
        assert not any(row["name"].startswith(tuple("=+-@\t\r")) for row in csv.DictReader(file))


def test_a_run_is_replaced_only_when_asked(report, tmp_path):
    report.save(tmp_path)
    (tmp_path / "figures/notes.md").write_text("mine")
    with pytest.raises(cg.CurvgraphError, match="already holds a run"):
        saved(report, tmp_path)
    saved(changed(report), tmp_path, overwrite=True)
    assert cg.Report.load(tmp_path).edges is None
    assert not {"edges.csv", "report.html", "heads.png"} & set(contents(tmp_path))
    assert (tmp_path / "figures/notes.md").read_text() == "mine"


def test_a_folder_of_other_files_is_never_written_to(report, tmp_path):
    (tmp_path / "heads.csv").write_text("mine")
    with pytest.raises(cg.CurvgraphError, match="not a run"):
        saved(report, tmp_path, overwrite=True)
    assert contents(tmp_path) == {"heads.csv": b"mine"}


def test_a_full_disk_keeps_the_old_run(report, tmp_path, monkeypatch):
    before = contents(saved(report, tmp_path))

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("curvgraph.runs.result.write_table", fail)
    with pytest.raises(cg.CurvgraphError, match="No space left"):
        saved(report, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("heads.csv", lambda text: "".join(text.splitlines(keepends=True)[:-1]), "3 rows, but 4"),
        ("heads.csv", lambda text: text.replace("median", "middle"), "lacks the column median"),
        ("samples.csv", lambda text: text[:150], "cannot be read"),
        ("run.json", lambda text: text[:30], "not valid JSON"),
        ("run.json", lambda text: "[]", "does not describe"),
        ("run.json", lambda text: json.dumps({"format_version": 99}), "upgrade curvgraph"),
    ],
)
def test_a_damaged_run_is_refused(report, tmp_path, name, damage, message):
    path = saved(report, tmp_path) / name
    path.write_text(damage(path.read_text()))
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.Report.load(tmp_path)


def test_a_long_table_is_read_on_first_use_and_never_from_another_run(
    report, tmp_path, monkeypatch
):
    monkeypatch.setattr("curvgraph.runs.result._BYTES_READ_AT_ONCE", 0)
    loaded = cg.Report.load(saved(report, tmp_path))
    assert_frame_equal(loaded.edges, report.edges, check_exact=True)
    saved(changed(report, samples=report.samples[:1]), tmp_path, overwrite=True)
    with pytest.raises(cg.CurvgraphError, match="has changed"):
        _ = loaded.samples


def test_a_stored_run_of_format_1_opens_whole():
    """The folders were written by the first release. Never regenerate them."""
    stored = cg.Report.load(Path(__file__).with_name("format-1") / "profile")
    row_counts = stored.run["tables"]
    assert {name: len(getattr(stored, name)) for name in row_counts} == row_counts
    assert stored.inputs.name.tolist() == ["= NA 007", "the cat"]
    assert {"=", "NA", "007"} <= set(stored.edges.source_token)
    assert stored.heads["mean"][0] == pytest.approx(
        stored.edges.groupby("input").curvature.mean().mean()
    )
    assert stored.plot_tokens(0, 0).axes[0].texts[1].get_text() == "="
    assert cg.compare(stored, stored).run["paired"]


@pytest.mark.parametrize(
    "kind", ["profile", "comparison", "history", "finetuning", "probes", "probe-comparison"]
)
def test_every_stored_kind_of_format_1_is_drawn(kind, tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1") / kind, tmp_path / kind)
    assert main(["plot", str(tmp_path / kind)]) == 0
    assert "data:image/svg+xml" in (tmp_path / kind / "report.html").read_text("utf-8")


def test_a_stored_variant_of_format_1_is_restored():
    variant = cg.Variant.load(Path(__file__).with_name("format-1") / "variant")
    assert (variant.name, variant.layers, variant.learn) == ("temperature", [1], True)
    with cg.vary_attention(tiny.model("bert"), variant):
        assert variant.learned["encoder-1-log_tau"].flatten().tolist() == [0.25, -0.5]
