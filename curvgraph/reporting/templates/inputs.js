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
    const content = hasGraph(input, head)
      ? element("button", { onclick }, text)
      : element("span", {}, text);
    return element("li", {}, content);
  };
  const extremes = Object.entries(extremesOf(head)).filter(([, samples]) => samples.length > 0);
  const lists = extremes.flatMap(([extreme, samples]) => [
    element("h4", {}, `${capitalized(extreme)} curved`),
    element("ul", {}, ...samples.map(listItem)),
  ]);
  const lacksGraph = extremes.some(([, samples]) => !hasGraph(samples[0].input, head));
  const hint = element(
    "p",
    { class: "caption" },
    `To draw the first of each, profile with --extremes ${head.id}. Adding --resume keeps this run.`,
  );
  byId("extremes").replaceChildren(...lists, lacksGraph ? hint : "");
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

// Returns the example to draw, and a notice for the reader if its graph is missing or a sketch.
function exampleOf(head) {
  // The chosen input is a number, or "least" or "most".
  const [extremeSample] = extremesOf(head)[state.input] ?? [];
  const input = String(extremeSample?.input ?? state.input);
  const example = examples.get(input);
  const view = viewOf(example, head);
  const redrawCommand = `curvgraph plot RUN --show ${input} --layers ${head.layer}`;
  if (view) {
    const sketchNotice =
      "To keep this page small, this graph has only its lowest edges. " +
      `For all of it, run: ${redrawCommand}`;
    return { example, notice: view.isSketch ? sketchNotice : "" };
  }
  if (!/^\d/.test(input)) {
    const notice = examples.size > 0 ? "This head has no such input." : data.withoutExamples;
    return { example: null, notice };
  }
  const remedy =
    data.runs.length > 1
      ? `profile both runs with --show ${input}, and compare them again`
      : `repeat the profile's command with --resume --show ${input}, ` +
        "or with --resume --extremes all for every head's least and most curved input";
  const notice =
    `This page has no graph of this head on input ${input}. ` +
    `If the run has one that did not fit, run: ${redrawCommand}. Otherwise ${remedy}.`;
  return { example: null, notice };
}
