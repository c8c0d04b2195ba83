// The run's data, and what is chosen of it. The choices are kept in the page's address.
const data = JSON.parse(byId("data").textContent);
const unique = (values) => [...new Set(values)];
const isKnown = (value) => Number.isFinite(value);
const stacks = unique(data.heads.stack);
const heads = data.heads.stack.map((stack, row) => {
  const [layer, head] = [data.heads.layer[row], data.heads.head[row]];
  const prefix = stacks.length > 1 ? `${stack} ` : "";
  const id = `${prefix.replace(/ $/, ".")}${layer}.${head}`;
  return {
    row,
    stack,
    layer,
    head,
    id,
    line: prefix + layer,
    name: `${prefix}layer ${layer}, head ${head}`,
  };
});
const headsById = new Map(heads.map((head) => [head.id, head]));
const columns = new Map(data.columns.map((column) => [column.name, column]));
const valueOf = (name, head) => data.values[name][head.row];

// An input on which every head can be seen whole; or else each head's own least curved one.
function firstInput() {
  const isWhole = ({ views }) => heads.every(({ row }) => views[row] && !views[row][0]);
  const [[least] = []] = data.extremes[data.start] ?? [];
  const hasLeast = data.examples.some(({ input, views }) => input === least && views[data.start]);
  const [first] = data.examples;
  const isPartial = first && Object.keys(first.views).length < heads.length;
  return String(
    data.examples.find(isWhole)?.input ?? (isPartial && hasLeast ? "least" : (first?.input ?? "")),
  );
}

// Each choice is a text: its default, and which others are valid.
const CHOICES = {
  head: [heads[data.start].id, (id) => headsById.has(id)],
  measure: [data.columns[0].name, (name) => columns.has(name)],
  against: [(data.columns[1] ?? data.columns[0]).name, (name) => columns.has(name)],
  sort: ["", (name) => columns.has(name.replace(/^-/, "")) || name === "-head"],
  stretch: ["", (text) => text === "yes"],
  input: [firstInput(), (text) => /^(\d+|least|most)$/.test(text)],
  token: ["", (text) => /^\d+$/.test(text)],
  edge: ["", (text) => /^\d+-\d+$/.test(text)],
  least: ["0", (text) => text >= 0 && text <= 1],
  sink: ["", (text) => text === "hidden"],
};
// A notebook's frame has no address of its own, and must leave the notebook's history alone.
const hasAddress = location.protocol !== "about:";
const state = {};

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [name, [otherwise, isValid]] of Object.entries(CHOICES)) {
    state[name] = given.has(name) && isValid(given.get(name)) ? given.get(name) : otherwise;
  }
}

function writeAddress() {
  const isShown = ([name, value]) =>
    value !== CHOICES[name][0] || (value && ["head", "measure", "input"].includes(name));
  const address = `#${new URLSearchParams(Object.entries(state).filter(isShown))}`;
  if (hasAddress && address !== location.hash) history.pushState(null, "", address);
}

// A choice in passing, as while a key is held, is not worth a step of Back.
function choose(changes, isInPassing = false) {
  const differs = (name) => name in changes && changes[name] !== state[name];
  if (differs("head")) state.edge = "";
  if (differs("input") || (differs("head") && !/^\d/.test(state.input))) {
    Object.assign(state, { edge: "", token: "" });
  }
  Object.assign(state, changes);
  if (!isInPassing) writeAddress();
  refresh();
}

const chosenHead = () => headsById.get(state.head);

// A listener for the keys of `moves`, each of which gives the changes to make, if any.
const onKeys = (moves) => (event) => {
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  choose(moves[event.key]() ?? {}, event.repeat);
};
