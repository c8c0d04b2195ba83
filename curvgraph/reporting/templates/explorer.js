// The controls, and the loop that keeps every view up to date.
const LEAST_WEIGHTS = [
  0, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
];
const graphViews = data.runs.map((run) => new GraphView(run));
const edgeViews = data.runs.map((run) => new EdgeView(run));
let graphs = [];
const unpackFor = whenChanged(async (example, head) => {
  graphs = await Promise.all(
    example.sides.map((side, k) => graphOf(side, example.views[head.row][k + 1])),
  );
});
const reasonsFor = whenChanged((edge, shared) =>
  Promise.all(edgeViews.map((view, side) => view.show(graphs[side], edge, shared))),
);
const inputsFor = whenChanged((head) => [listExtremes(head), listInputs(head)]);

async function showInput() {
  const head = chosenHead();
  const [example, notice] = exampleOf(head);
  await inputsFor([head.row, state.input], head);
  byId("graph-title").textContent = `The graph of ${head.name}`;
  byId("graph-notice").textContent = notice;
  byId("drawn").hidden = !example;
  byId("edge-count").textContent = "";
  if (!example) return;
  await unpackFor([example.input, head.row], example, head);
  if (!notice && graphs.some(({ edges }) => edges.length && edges[0].weight === undefined)) {
    byId("graph-notice").textContent =
      "This run kept only its tokens' curvature and its lowest edges. Profile again for whole graphs.";
  }
  if (unique(graphs.map(({ layout }) => JSON.stringify(layout.texts))).length > 1) {
    byId("graph-notice").append(
      " The two runs have different tokens here. The table matches their edges by position alone.",
    );
  }
  const edges = graphs.flatMap((graph) => graph.edges);
  const shared = {
    name: `head-${head.id}-input-${example.input}`,
    title: `${capitalized(head.name)}, input ${example.input}`,
    range: colourRange(
      "lines",
      edges.map(({ curvature }) => curvature),
    ),
    mostAttention: largest(graphs.map(({ mostAttention }) => mostAttention)) || 1,
    strongest: Math.max(largest(edges.map(({ weight }) => weight)), 0),
  };
  const counts = graphs.map(
    (graph) =>
      `${graph.edges.filter((edge) => isVisible(graph, edge)).length} of ${graph.edges.length}`,
  );
  byId("edge-count").textContent = `${state.least} (${counts.join(" and ")} edges)`;
  byId("graphs").classList.toggle("pictures", Boolean(graphs[0].image));
  const edge = listEdges(graphs, shared.name);
  for (const [side, view] of graphViews.entries()) await view.show(graphs[side], edge, shared);
  await reasonsFor([shared.name, edge?.id, byId("reasons").clientWidth], edge, shared);
}

function showControls() {
  for (const name of ["head", "measure", "against", "input"])
    byId(`choose-${name}`).value = state[name];
  for (const name of ["stretch", "sink"]) byId(`choose-${name}`).checked = Boolean(state[name]);
  byId("choose-least").value = LEAST_WEIGHTS.findLastIndex((weight) => weight <= state.least);
  byId("choose-least").setAttribute("aria-valuetext", state.least);
}

// Drawing takes a moment, so choices that come meanwhile are drawn together, after it.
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

function connectControls() {
  fillSelect(
    byId("choose-head"),
    heads.map(({ id, name }) => [id, name]),
  );
  for (const name of ["measure", "against"])
    fillSelect(
      byId(`choose-${name}`),
      data.columns.map(({ name, label }) => [name, label]),
    );
  const on = (name, type, read, isInPassing) =>
    byId(`choose-${name}`).addEventListener(type, ({ target }) =>
      choose({ [name]: read(target) }, isInPassing),
    );
  for (const name of ["head", "measure", "against", "input"])
    on(name, "change", ({ value }) => value);
  on("stretch", "change", ({ checked }) => (checked ? "yes" : ""));
  on("sink", "change", ({ checked }) => (checked ? "hidden" : ""));
  byId("choose-least").max = LEAST_WEIGHTS.length - 1;
  for (const type of ["input", "change"])
    on("least", type, ({ value }) => String(LEAST_WEIGHTS[value]), type === "input");
  // The choices that a held key made in passing end here.
  byId("explorer").addEventListener(
    "keyup",
    ({ key }) => key.startsWith("Arrow") && writeAddress(),
  );
  addEventListener("popstate", () => [readAddress(), refresh()]);
  addEventListener("resize", refresh);
}

byId("grid").classList.toggle("many", headNumbers.length > 24);
byId("on-an-input").hidden = !examples.size && !data.withoutExamples;
byId("input-controls").hidden = !examples.size && !data.leftOut;
if (data.leftOut) {
  const remedy = "Choose others with: curvgraph plot RUN --show INPUTS";
  byId("left-out").textContent = `${counted(data.leftOut, "more example")} did not fit. ${remedy}`;
}
byId("choose-stretch").parentNode.hidden = data.columns.every(({ scale }) => scale !== "curvature");
byId("runs").textContent = data.runs.filter(Boolean).map(isolated).join(" · ");
byId("explorer").hidden = false;
connectControls();
readAddress();
refresh();
