"""Draw four-tokens.png, the worked example of curvature.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import curvgraph as cg

TOKENS = ["cats", "sleep", "dogs", "bark"]
ATTENTION = np.array([[8, 2, 0, 0], [8, 1, 1, 0], [0, 1, 1, 8], [0, 0, 2, 8]]) / 10
BLUE = "#0173b2"
RED = "#c0392b"

graph = cg.attention_graph(ATTENTION)
edges = [graph[k][k + 1] for k in range(3)]
positions = np.cumsum([0, *(edge["length"] for edge in edges)])

figure = Figure(figsize=(8, 3.3), layout="constrained")
axes = figure.subplot_mosaic([["map", "graph"], ["map", "measures"]], width_ratios=[1, 2.2])

axes["map"].imshow(ATTENTION, cmap="Greys", vmax=1)
for (row, column), weight in np.ndenumerate(ATTENTION):
    colour = "white" if weight > 0.5 else "black"
    axes["map"].text(column, row, f"{weight:g}", ha="center", va="center", color=colour)
axes["map"].set_xticks(range(4), TOKENS)
axes["map"].set_yticks(range(4), TOKENS)
axes["map"].set_title("Each row's attention")

for k, edge in enumerate(edges):
    ends = positions[k : k + 2]
    colour = BLUE if edge["curvature"] > 0 else RED
    axes["graph"].plot(ends, [0, 0], color=colour, linewidth=4)
    label = f"length {edge['length']:.0f}\nκ = {edge['curvature']:.2g}".replace("-", "−")
    axes["graph"].text(ends.mean(), 0.25, label, ha="center", color=colour)
axes["graph"].plot(positions, np.zeros(4), "o", color="black")
for position, token in zip(positions, TOKENS, strict=True):
    axes["graph"].text(position, -0.55, token, ha="center")
axes["graph"].set(title="The graph", xlim=(-1, 15), ylim=(-0.9, 1.2))
axes["graph"].axis("off")

for row, shift, colour in ((1, -0.25, "#de8f05"), (2, 0.25, "#7e57c2")):
    axes["measures"].bar(positions + shift, ATTENTION[row], 0.5, color=colour, label=TOKENS[row])
axes["measures"].set_xticks(positions, TOKENS)
axes["measures"].set(title="What the ends of the long edge attend to", xlim=(-1, 15))
axes["measures"].legend(frameon=False, loc="upper center", ncols=2)
axes["measures"].spines[["top", "right"]].set_visible(False)

figure.savefig(Path(__file__).with_name("four-tokens.png"), dpi=130)
