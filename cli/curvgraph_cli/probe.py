"""curvgraph probe"""

from typing import Annotated, Any

import curvgraph as cg
from curvgraph_cli import options
from curvgraph_cli.options import option


def probe(
    model: options.Model,
    data: options.Data = None,
    probes: Annotated[
        str | None,
        option(
            "Probes",
            "With commas: fgsm, pgd, spsa, corruptions, word-swap, edge-dropout, oversmoothing, "
            "calibration, trajectory, boundary, topolip.",
            show_default="the quick ones that suit the model",
        ),
    ] = None,
    probe_option: Annotated[
        list[str] | None,
        option("Probes", "As in pgd.epsilon=8/255. May be repeated.", metavar="PROBE.NAME=VALUE"),
    ] = None,
    text_column: options.TextColumn = None,
    label_column: Annotated[
        str | None, option("Data", "The column with the labels, or none.")
    ] = None,
    split: options.Split = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    max_length: options.MaxLength = 128,
    seed: options.Seed = 0,
    attention: options.Attention = None,
    attention_option: options.AttentionOption = None,
    attention_layers: options.AttentionLayers = None,
    processor: options.Processor = None,
    revision: options.Revision = None,
    trust_remote_code: options.TrustRemoteCode = False,
    device: options.Device = "auto",
    dtype: options.Dtype = "float32",
    batch_size: options.BatchSize = 8,
    threads: options.Threads = None,
    out: options.Out = None,
    figures: options.Figures = "png",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure robustness, calibration and the geometry of the representations."""
    given = dict(locals())
    from curvgraph_cli.summary import print_probes

    if options.is_launched():
        raise cg.CurvgraphError("probe runs in one process: start it without torchrun.")
    folder = options.run_folder(out, model, resume)
    with options.telling_how_to_resume(folder):
        report = cg.probe(
            model,
            data,
            probes,
            options=_by_probe(options.parse_settings("--probe-option", probe_option)),
            attention=options.parse_attention(attention, attention_option, attention_layers),
            label_column=label_column,
            progress=True,
            out=folder,
            **options.shared_keywords(given),
        )
    print_probes(report, folder)


def _by_probe(settings: dict[str, str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        name, dot, own = key.partition(".")
        if not dot:
            raise cg.CurvgraphError(
                f"--probe-option {key} names no probe: write it as in pgd.steps=10."
            )
        found.setdefault(name, {})[own] = value
    return found
