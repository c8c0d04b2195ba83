// The run's data, and the reader's choices. The choices are kept in the page's address.
const data = JSON.parse(byId("data").textContent);
const unique = (values) => [...new Set(values)];
const isKnown = (value) => Number.isFinite(value);
const stacks = unique(data.heads.stack);
const heads = data.heads.stack.map((stack, row) => {
  const layer = data.heads.layer[row];
  const head = data.heads.head[row];
  const prefix = stacks.length > 1 ? `${stack} ` : "";
  const id = `${prefix.replace(/ $/, ".")}${layer}.${head}`;
  return {
    row,
    stack,
    layer,
    head,
    id,
    layerName: prefix + layer,
    name: `${prefix}layer ${layer}, head ${head}`,
  };
});
const headsById = new Map(heads.map((head) => [head.id, head]));
const columns = new Map(data.columns.map((column) => [column.name, column]));
const valueOf = (name, head) => data.values[name][head.row];

// The names of two compared runs begin with A and B.
const runLetter = (run) => run[0];

// A sort order is a column's name, with - in front if the order is descending.
const sortColumnName = (sort) => sort.replace(/^-/, "");

// Returns a head's packed graphs on an example, one for each run, or null if the page has none.
// A sketch has only the tokens' curvature and the lowest edges.
function viewOf(example, head) {
  const view = example?.views[head.row];
  if (!view) return null;
  const [isSketch, ...packedGraphs] = view;
  return { isSketch, packedGraphs };
}

function hasWholeGraph(example, head) {
  const view = viewOf(example, head);
  return view !== null && !view.isSketch;
}

// The page starts with an input on which every head's graph is whole. If there is none, and the
// first example lacks some heads, each head is shown on its least curved input.
function firstInput() {
  const wholeExample = data.examples.find((example) =>
    heads.every((head) => hasWholeGraph(example, head)),
  );
  if (wholeExample) return String(wholeExample.input);
  const [firstExample] = data.examples;
  if (!firstExample) return "";
  const [leastCurvedSample = []] = data.extremes[data.start] ?? [];
  const [leastCurvedInput] = leastCurvedSample;
  const hasLeastCurved = data.examples.some(
    ({ input, views }) => input === leastCurvedInput && views[data.start],
  );
  const lacksHeads = Object.keys(firstExample.views).length < heads.length;
  return lacksHeads && hasLeastCurved ? "least" : String(firstExample.input);
}

// Every choice is a text. It has an initial value, and a test of which others are valid.
const CHOICES = {
  head: { initial: heads[data.start].id, isValid: (id) => headsById.has(id) },
  measure: { initial: data.columns[0].name, isValid: (name) => columns.has(name) },
  against: {
    initial: (data.columns[1] ?? data.columns[0]).name,
    isValid: (name) => columns.has(name),
  },
  sort: { initial: "", isValid: (sort) => columns.has(sortColumnName(sort)) || sort === "-head" },
  stretch: { initial: "", isValid: (text) => text === "yes" },
  input: { initial: firstInput(), isValid: (text) => /^(\d+|least|most)$/.test(text) },
  token: { initial: "", isValid: (text) => /^\d+$/.test(text) },
  edge: { initial: "", isValid: (text) => /^\d+-\d+$/.test(text) },
  from: { initial: "", isValid: (text) => /^\d+$/.test(text) },
  least: { initial: "0", isValid: (text) => text >= 0 && text <= 1 },
  sink: { initial: "", isValid: (text) => text === "hidden" },
  lines: { initial: "", isValid: (text) => text === "all" },
  outside: { initial: "", isValid: (text) => text === "shown" },
};
// A notebook's frame has no address of its own, and must leave the notebook's history alone.
const hasAddress = location.protocol !== "about:";
const state = {};

function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const [name, { initial, isValid }] of Object.entries(CHOICES)) {
    const text = parameters.get(name);
    state[name] = text !== null && isValid(text) ? text : initial;
  }
}

function writeAddress() {
  const alwaysWritten = ["head", "measure", "input"];
  const isWritten = ([name, value]) =>
    value !== CHOICES[name].initial || (value !== "" && alwaysWritten.includes(name));
  const address = `#${new URLSearchParams(Object.entries(state).filter(isWritten))}`;
  if (hasAddress && address !== location.hash) history.pushState(null, "", address);
}

// A transient choice, as while a key is held down, adds no step to the browser's history.
function choose(changes, { isTransient = false } = {}) {
  const differs = (name) => name in changes && changes[name] !== state[name];
  const inputDependsOnHead = !/^\d/.test(state.input);
  if (differs("head")) state.edge = "";
  if (differs("input") || (differs("head") && inputDependsOnHead)) {
    Object.assign(state, { edge: "", token: "", from: "" });
  }
  // The window follows a token or an edge that is chosen.
  if (changes.token || changes.edge) state.from = "";
  Object.assign(state, changes);
  if (!isTransient) writeAddress();
  refresh();
}

const chosenHead = () => headsById.get(state.head);

// Makes a keyboard listener. `moves` maps a key to a function that returns the changes, if any.
const onKeys = (moves) => (event) => {
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  choose(moves[event.key]() ?? {}, { isTransient: event.repeat });
};
