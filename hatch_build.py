"""What the build adds to the source: the sample data, and the script that draws a page's charts.

vl-convert, which bundles that script, is too large to install for one constant file.
"""

from pathlib import Path
from typing import Any

import vl_convert
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By name, so that no file of a user's own in data/ gets into a wheel.
SAMPLES = (
    "about-the-samples.md capitals.csv chats.jsonl passages.jsonl small-vit.json "
    "support-tickets.csv"
).split()
VEGA_BUNDLE = "curvgraph/reporting/templates/vega.bundle.js"


class AddFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_wheel = self.target_name == "wheel"
        samples_folder = "curvgraph_samples" if is_wheel else "data"
        build_data["force_include"] |= {
            f"data/{name}": f"{samples_folder}/{name}" for name in SAMPLES
        }
        if is_wheel:
            script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
            Path(self.root, VEGA_BUNDLE).write_text(script, "utf-8")
            build_data["artifacts"].append(VEGA_BUNDLE)  # git ignores it
