"""Attribution: which sentences, passages or patches an answer drew on."""

from curvgraph.attribution.columns import TABLES
from curvgraph.attribution.options import SourcesOptions
from curvgraph.kinds import Command, Kind, register_kind

ATTRIBUTION = register_kind(
    Kind(
        "sources.json",
        "an attribution",
        "curvgraph.attribution.result:Attribution",
        tables=TABLES,
        figures=("answer", "checks", "heads", "positions"),
        options=SourcesOptions,
        command=Command(
            "sources",
            "Find the sentences, passages or patches that each answer drew on, and check that by "
            "removing them.",
            function="curvgraph.attribution.run:sources",
            preview="curvgraph.attribution.preview:preview",
        ),
    )
)
