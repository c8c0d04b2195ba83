// Which input and edge are shown, the controls, and the loop that keeps every view up to date.
const LEAST_WEIGHTS = [
  0, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
];
const examples = new Map(data.examples.map((example) => [String(example.input), example]));
const graphViews = data.runs.map((run) => new GraphView(run));
const edgeViews = data.runs.map((run) => new EdgeView(run));
let edgeSort = "";
const edgeTable = new Table(
  byId("edges"),
  "the table of edges",
  8,
  ({ id }) => ({ edge: id }),
  (sort) => {
    edgeSort = sort;
    refresh();
  },
);
byId("edges").prepend(element("h3", { id: "edges-title" }));

const inputName = (input) => {
  const name = examples.get(String(input))?.name ?? data.names[input];
  return `${input}${name ? `: ${isolated(name)}` : ""}`;
};

// The inputs of a head from the least curved on, and from the most curved on.
function extremesOf(head) {
  const samples = data.extremes[head.row] ?? [];
  const half = Math.ceil(samples.length / 2);
  return { least: samples.slice(0, half), most: samples.slice(half).reverse() };
}

function listExtremes(head) {
  const lists = Object.entries(extremesOf(head))
    .filter(([, samples]) => samples.length)
    .map(([end, samples]) => {
      const item = ([input, mean]) => {
        const text = `${mean.toFixed(3)} on input ${inputName(input)}`;
        const onclick = () => choose({ input: String(input) });
        return element(
          "li",
          {},
          examples.get(String(input))?.views[head.row]
            ? element("button", { onclick }, text)
            : element("span", {}, text),
        );
      };
      return [
        element("h4", {}, `${capitalized(end)} curved`),
        element("ul", {}, ...samples.map(item)),
      ];
    });
  const lacksGraph = Object.values(extremesOf(head)).some(
    ([[input] = []]) => input !== undefined && !examples.get(String(input))?.views[head.row],
  );
  const hint = element(
    "p",
    { class: "caption" },
    `To draw the first of each, profile with --extremes ${head.id}. With --resume, that adds them to this run.`,
  );
  byId("extremes").replaceChildren(...lists.flat(), lacksGraph ? hint : "");
}

function fillSelect(select, options) {
  select.replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
}

function listInputs(head) {
  const options = [...examples]
    .filter(([, { views }]) => views[head.row])
    .map(([input]) => [input, inputName(input)]);
  for (const [end, [sample]] of Object.entries(extremesOf(head))) {
    if (sample) options.push([end, `Where this head is ${end} curved (${sample[0]})`]);
  }
  if (!options.some(([value]) => value === state.input))
    options.unshift([state.input, state.input ? inputName(state.input) : "none"]);
  fillSelect(byId("choose-input"), options);
}

// The example to draw, and what the reader must know if it is missing or cut short.
function exampleOf(head) {
  const input = String(extremesOf(head)[state.input]?.[0]?.[0] ?? state.input);
  const example = examples.get(input);
  const redraw = `curvgraph plot RUN --show ${input} --layers ${head.layer}`;
  if (example?.views[head.row]) {
    const cut = `To keep this page small, this graph has only its lowest edges. For all of it, run: ${redraw}`;
    return [example, example.views[head.row][0] ? cut : ""];
  }
  if (!/^\d/.test(input))
    return [null, examples.size ? "This head has no such input." : data.withoutExamples];
  const add =
    data.runs.length > 1
      ? `profile both runs with --show ${input}, and compare them again`
      : `repeat the profile's command with --resume --show ${input}, or with --resume --extremes all for every head's least and most curved input`;
  return [
    null,
    `This page has no graph of this head on input ${input}. If the run has one that did not fit, run: ${redraw}. Otherwise ${add}.`,
  ];
}

// The visible edges of all runs, joined, and limited to those of the chosen token.
function edgeRows(graphs) {
  const rows = new Map();
  graphs.forEach((graph, side) => {
    for (const edge of graph.edges) {
      if (!rows.has(edge.id)) rows.set(edge.id, { ...edge, graph, sides: [] });
      rows.get(edge.id).sides[side] = edge;
    }
  });
  const hasToken = graphs.some((graph) => graph.nodesById.has(chosenToken()));
  const isListed = (row) =>
    row.sides.some((edge, side) => isVisible(graphs[side], edge)) &&
    (!hasToken || touches(row, chosenToken()));
  return [...rows.values()].filter(isListed);
}

function listEdges(graphs, name) {
  const ends = ["source", "target"].flatMap((end) => [
    {
      name: end,
      label: capitalized(end),
      value: (row) => row.graph.layout.first + row[end],
      text: (row) => tokenName(row.graph, row[end]),
    },
    { name: `${end}_token`, value: (row) => row.graph.layout.texts[row[end]], unlisted: true },
    { name: `${end}_segment`, value: (row) => row.graph.layout.segments[row[end]], unlisted: true },
  ]);
  const numbers = data.runs.flatMap((run, side) =>
    [
      ["weight", "Attention", asKept],
      ["curvature", "κ", (value) => value?.toFixed(3)],
    ].map(([key, label, format]) => ({
      name: run ? `${key}_${run[0].toLowerCase()}` : key,
      label: run ? `${label} ${run[0]}` : label,
      value: (row) => row.sides[side]?.[key],
      text: (row) => format(row.sides[side]?.[key]) ?? "",
    })),
  );
  const [rows, tableColumns] = [edgeRows(graphs), [...ends, ...numbers]];
  const sort = edgeSort || numbers[1].name;
  const lowest = sortedRows(tableColumns, rows, numbers[1].name);
  const isExplained = ({ sides }) => data.runs.every((_, side) => sides[side]?.moved !== undefined);
  const chosen = rows.find(({ id }) => id === state.edge) ?? lowest.find(isExplained) ?? lowest[0];
  const graph = graphs.find(({ nodesById }) => nodesById.has(chosenToken()));
  byId("edges-title").textContent = graph
    ? `The edges of ${tokenName(graph, chosenToken())}`
    : "The edges";
  edgeTable.show(`edges-${name}`, tableColumns, rows, sort, chosen?.id);
  return chosen;
}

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
