// The controls, and the loop that keeps every view up to date.

// These are the steps of the slider for an edge's least attention.
const LEAST_WEIGHTS = [
  0, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
];
const SELECT_NAMES = ["head", "measure", "against", "input"];
const CHECKED_VALUES = { stretch: "yes", sink: "hidden", lines: "all", outside: "shown" };
const graphViews = data.runs.map((run) => new GraphView(run));
const edgeViews = data.runs.map((run) => new EdgeView(run));
// Each run has one graph here: that of the chosen head on the chosen input.
let graphs = [];
const updateGraphs = whenChanged(async (example, head) => {
  const { packedGraphs } = viewOf(example, head);
  graphs = await Promise.all(example.sides.map((side, k) => unpackGraph(side, packedGraphs[k])));
});
const updateEdgeViews = whenChanged((edge, sharedStyle) =>
  Promise.all(edgeViews.map((view, side) => view.show(graphs[side], edge, sharedStyle))),
);
const updateInputLists = whenChanged((head) => {
  listExtremes(head);
  listInputs(head);
});

// Returns the names and scales that the views of all runs share, so that they can be compared.
function sharedStyleOf(head, example) {
  const edges = graphs.flatMap((graph) => graph.edges);
  const curvatures = edges.map(({ curvature }) => curvature);
  return {
    fileName: `head-${head.id}-input-${example.input}`,
    title: `${capitalized(head.name)}, input ${example.input}`,
    range: colourRange("lines", curvatures),
    mostAttention: largest(graphs.map(({ mostAttention }) => mostAttention)) || 1,
    largestWeight: Math.max(largest(edges.map(({ weight }) => weight)), 0),
  };
}

async function showInput() {
  const head = chosenHead();
  const { example, notice } = exampleOf(head);
  await updateInputLists([head.row, state.input], head);
  byId("graph-title").textContent = `The graph of ${head.name}`;
  byId("graph-notice").replaceChildren(...notice);
  byId("drawn").hidden = !example;
  byId("edge-count").textContent = "";
  if (!example) return;
  await updateGraphs([example.input, head.row], example, head);
  const lacksWeights = ({ edges }) => edges.length > 0 && edges[0].weight === undefined;
  if (notice.length === 0 && graphs.some(lacksWeights)) {
    byId("graph-notice").textContent =
      "This run kept only its tokens' curvature and its lowest edges. Profile again for whole graphs.";
  } else if (notice.length === 0 && !graphs.every(({ isSolvedWhole }) => isSolvedWhole)) {
    byId("graph-notice").append(
      "Only a part of this long input was solved. Elsewhere the tokens have no colour, and the " +
        "heaviest edges are dashed. To solve this head along all of it, ",
      ...howToDraw(example.input, head),
    );
  }
  if (unique(graphs.map(({ layout }) => JSON.stringify(layout.texts))).length > 1) {
    byId("graph-notice").append(
      " The two runs have different tokens here. The table matches their edges by position alone.",
    );
  }
  const sharedStyle = sharedStyleOf(head, example);
  const edgeCounts = graphs.map((graph) => {
    const visibleEdges = graph.edges.filter((edge) => isVisible(graph, edge));
    return `${visibleEdges.length} of ${graph.edges.length}`;
  });
  byId("edge-count").textContent = `${state.least} (${edgeCounts.join(" and ")} edges)`;
  byId("graphs").classList.toggle("pictures", Boolean(graphs[0].image));
  graphViews.forEach((view, side) => view.arrange(graphs[side]));
  const chosenEdge = listEdges(graphs, sharedStyle.fileName, graphViews[0].movedStretch());
  for (const view of graphViews) await view.show(chosenEdge, sharedStyle);
  showGraphControls(graphViews[0]);
  const key = [sharedStyle.fileName, chosenEdge?.id, state.edge, byId("reasons").clientWidth];
  await updateEdgeViews(key, chosenEdge, sharedStyle);
}

// Shows the controls that apply to this graph.
function showGraphControls({ graph, stretch, isPartial }) {
  byId("choose-lines").parentNode.hidden = !graph.image;
  byId("choose-outside").parentNode.hidden = !graph.layout.ends;
  const slider = byId("choose-from");
  slider.parentNode.hidden = !isPartial;
  if (!isPartial) return;
  slider.max = graph.tokens.at(-stretch.length).id;
  if (!isStale) slider.value = stretch[0].id;
}

function showControls() {
  for (const name of SELECT_NAMES) byId(`choose-${name}`).value = state[name];
  for (const name of Object.keys(CHECKED_VALUES)) byId(`choose-${name}`).checked = Boolean(state[name]);
  byId("choose-least").value = LEAST_WEIGHTS.findLastIndex((weight) => weight <= state.least);
  byId("choose-least").setAttribute("aria-valuetext", state.least);
}

// Drawing takes a moment, so the choices that are made meanwhile are drawn together afterwards.
let isStale = false;
async function refresh() {
  isStale = true;
  if (byId("explorer").ariaBusy === "true") return;
  byId("explorer").ariaBusy = "true";
  try {
    while (isStale) {
      isStale = false;
      await showHeads();
      if (!byId("on-an-input").hidden) await showInput();
      if (!isStale) showControls();
    }
  } finally {
    byId("explorer").ariaBusy = "false";
  }
}

// On each event of this type, the choice `name` takes the text that `read` gets from its control.
function connectControl(name, eventType, read, { isTransient = false } = {}) {
  byId(`choose-${name}`).addEventListener(eventType, ({ target }) =>
    choose({ [name]: read(target) }, { isTransient }),
  );
}

function connectControls() {
  const headOptions = heads.map(({ id, name }) => [id, name]);
  const columnOptions = data.columns.map(({ name, label }) => [name, label]);
  fillSelect(byId("choose-head"), headOptions);
  fillSelect(byId("choose-measure"), columnOptions);
  fillSelect(byId("choose-against"), columnOptions);
  for (const name of SELECT_NAMES) connectControl(name, "change", ({ value }) => value);
  for (const [name, value] of Object.entries(CHECKED_VALUES)) {
    connectControl(name, "change", ({ checked }) => (checked ? value : ""));
  }
  for (const type of ["input", "change"]) {
    byId("choose-from").addEventListener(type, ({ target }) =>
      moveStretchTo(Number(target.value), { isTransient: type === "input" }),
    );
  }
  byId("choose-least").max = LEAST_WEIGHTS.length - 1;
  const readLeastWeight = ({ value }) => String(LEAST_WEIGHTS[value]);
  connectControl("least", "input", readLeastWeight, { isTransient: true });
  connectControl("least", "change", readLeastWeight);
  // When a held arrow key is released, the last of its transient choices enters the address.
  byId("explorer").addEventListener("keyup", ({ key }) => {
    if (key.startsWith("Arrow")) writeAddress();
  });
  addEventListener("popstate", () => {
    readAddress();
    refresh();
  });
  addEventListener("resize", refresh);
}

byId("grid").classList.toggle("many", headNumbers.length > 24);
byId("on-an-input").hidden = examples.size === 0 && !data.withoutExamples;
byId("input-controls").hidden = examples.size === 0 && data.leftOut.length === 0;
byId("left-out").append(...describeInputs());
byId("choose-stretch").parentNode.hidden = data.columns.every(({ scale }) => scale !== "curvature");
byId("runs").textContent = data.runs.filter(Boolean).map(isolated).join(" · ");
byId("explorer").hidden = false;
connectControls();
readAddress();
refresh();
