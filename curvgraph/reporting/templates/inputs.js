// The inputs that a reader can choose: the examples, and each head's least and most curved ones.
const examples = new Map(data.examples.map((example) => [String(example.input), example]));
const hasGraph = (input, head) => viewOf(examples.get(String(input)), head) !== null;

function inputName(input) {
  const name = examples.get(String(input))?.name ?? data.names[input];
  return name ? `${input}: ${isolated(name)}` : String(input);
}

// Returns a head's least and most curved inputs. Each list begins with its most extreme one.
function extremesOf(head) {
  const samples = (data.extremes[head.row] ?? []).map(([input, mean]) => ({ input, mean }));
  const half = Math.ceil(samples.length / 2);
  return { least: samples.slice(0, half), most: samples.slice(half).reverse() };
}

function listExtremes(head) {
  const listItem = ({ input, mean }) => {
    const text = `${mean.toFixed(3)} on input ${inputName(input)}`;
    const onclick = () => choose({ input: String(input) });
    const attributes = { onclick, class: hasGraph(input, head) ? "drawn" : undefined };
    return element("li", {}, element("button", attributes, text));
  };
  const extremes = Object.entries(extremesOf(head)).filter(([, samples]) => samples.length > 0);
  const lists = extremes.flatMap(([extreme, samples]) => [
    element("h4", {}, `${capitalized(extreme)} curved`),
    element("ul", {}, ...samples.map(listItem)),
  ]);
  byId("extremes").replaceChildren(...lists);
}

// Each of the `options` is a value and its text.
function fillSelect(select, options) {
  select.replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
}

function listInputs(head) {
  const options = [...examples.keys()]
    .filter((input) => hasGraph(input, head))
    .map((input) => [input, inputName(input)]);
  for (const [extreme, [sample]] of Object.entries(extremesOf(head))) {
    if (sample) options.push([extreme, `Where this head is ${extreme} curved (${sample.input})`]);
  }
  if (!options.some(([value]) => value === state.input)) {
    options.unshift([state.input, state.input ? inputName(state.input) : "none"]);
  }
  fillSelect(byId("choose-input"), options);
}

// Returns the run's folder as a shell takes it, if the page was opened from there.
function runFolder() {
  if (location.protocol !== "file:") return "RUN";
  const folder = decodeURIComponent(location.pathname).replace(/\/[^/]*$/, "");
  return /^[\w./+@-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", "'\\''")}'`;
}

const plotCommand = (flags) => element("code", {}, `curvgraph plot ${runFolder()} ${flags}`);

// Returns the end of a sentence on how to draw an input. With a `head`, it is solved whole.
function howToDraw(input, head) {
  if (data.canRunAgain) {
    return ["run ", plotCommand(`--show ${input}${head ? ` --heads ${head.id}` : ""}`)];
  }
  const flags = `--show ${input}${head ? ` --show-heads ${head.id}` : ""}`;
  const command = element("code", {}, flags);
  if (data.runs.length === 1) return ["profile the model again with ", command];
  return ["profile both models with ", command, ", and compare those profiles."];
}

function describeInputs() {
  const count = `${examples.size} of the run's ${counted(data.inputCount, "input")}`;
  if (examples.size === 0 || examples.size >= data.inputCount) return [];
  const undrawn = data.leftOut[0] ?? "NUMBER";
  const isStored = data.leftOut.length > 0 && !data.canRunAgain;
  const remedy = isStored ? ["run ", plotCommand(`--show ${undrawn}`)] : howToDraw(undrawn);
  return [`This page has graphs of ${count}. For another one of inputs.csv, `, ...remedy];
}

// Returns the example to draw, and the parts of a notice if its graph is missing or a sketch.
function exampleOf(head) {
  // The chosen input is a number, or "least" or "most".
  const [extremeSample] = extremesOf(head)[state.input] ?? [];
  const input = String(extremeSample?.input ?? state.input);
  const example = examples.get(input);
  const view = viewOf(example, head);
  const redrawCommand = plotCommand(`--show ${input} --layers ${head.layer}`);
  if (view) {
    const cause = "To keep this page small, this graph has only its lowest edges. For all, run ";
    return { example, notice: view.isSketch ? [cause, redrawCommand] : [] };
  }
  if (!/^\d/.test(input)) {
    if (examples.size > 0) return { example: null, notice: ["This head has no such input."] };
    const remedy = data.runs.length > 1 ? [] : [" To draw an input, ", ...howToDraw("NUMBER")];
    return { example: null, notice: [data.withoutExamples, ...remedy] };
  }
  const isStored = data.leftOut.includes(Number(input)) || example?.headCount === heads.length;
  const remedy = isStored ? ["run ", redrawCommand] : howToDraw(input);
  const cause = `This page has no graph of this head on input ${input}. To draw it, `;
  return { example: null, notice: [cause, ...remedy] };
}
