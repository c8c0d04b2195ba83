"""Ablations: ranking heads, removing them, and measuring what that costs."""

from curvgraph.ablation.columns import TABLES
from curvgraph.ablation.options import AblationOptions
from curvgraph.kinds import Command, Kind, register_kind

ABLATION = register_kind(
    Kind(
        "ablation.json",
        "an ablation",
        "curvgraph.ablation.result:Ablation",
        tables=TABLES,
        figures=("curves", "criteria", "each"),
        options=AblationOptions,
        command=Command(
            "ablate",
            "Rank the heads, remove them in that order, and measure what it costs.",
            function="curvgraph.ablation.run:ablate",
            preview="curvgraph.ablation.run:preview",
        ),
    )
)
