// Which input is shown: the examples, and each head's least and most curved ones.
const examples = new Map(data.examples.map((example) => [String(example.input), example]));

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
    `To draw the first of each, profile with --extremes ${head.id}. Adding --resume keeps this run.`,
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
