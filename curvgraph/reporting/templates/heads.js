// The views of all heads, which share the chosen one: a grid, a scatter plot and a table.
const lines = unique(heads.map((head) => head.line));
const headNumbers = unique(heads.map((head) => head.head)).sort((a, b) => a - b);

function stepAcross(by) {
  const line = heads.filter((head) => head.line === chosenHead().line);
  return { head: (line[line.indexOf(chosenHead()) + by] ?? chosenHead()).id };
}

function stepDown(by) {
  const { line, head } = chosenHead();
  const next = heads.filter((other) => other.line === lines[lines.indexOf(line) + by]);
  const gaps = next.map((other) => Math.abs(other.head - head));
  return { head: (next[gaps.indexOf(smallest(gaps))] ?? chosenHead()).id };
}

const walkHeads = onKeys({
  ArrowLeft: () => stepAcross(-1),
  ArrowRight: () => stepAcross(1),
  ArrowUp: () => stepDown(-1),
  ArrowDown: () => stepDown(1),
});
const grid = new Chart(byId("grid"), "the grid of heads", walkHeads);
const scatter = new Chart(byId("scatter"), "the scatter plot of heads", walkHeads);
grid.unmarked = scatter.unmarked = () => ({ chosen: null });
const histogram = new Chart(byId("histogram"), "the head's distribution");
const headTable = new Table(
  byId("table"),
  "the table of heads",
  12,
  (head) => ({ head: head.id }),
  (sort) => choose({ sort: sort === "head" ? "" : sort }),
);
const ON_A_HEAD = { click: ({ id }) => headsById.has(id) && choose({ head: id }) };
const chosenSignal = () => ({ name: "chosen", value: null });
const ring = (type, place) => [
  mark(
    type,
    null,
    { ...place, stroke: fixed("#000"), strokeWidth: fixed(4), opacity: "chosen ? 1 : 0" },
    PASSIVE,
  ),
  mark(
    type,
    null,
    { ...place, stroke: fixed("#ffc233"), strokeWidth: fixed(2), opacity: "chosen ? 1 : 0" },
    PASSIVE,
  ),
];

function coloursOf(column) {
  const range = colourRange(column.scale, data.values[column.name]);
  const meanings = {
    curvature: "Red is −1 and below, white 0 and blue 1.",
    amount: "Dark is low and yellow is high.",
    difference: "Orange is below 0, white 0 and purple above.",
  };
  return {
    range,
    meaning: meanings[range.palette === data.palettes.amount ? "amount" : column.scale],
  };
}

function drawGrid() {
  const column = columns.get(state.measure);
  const { range, meaning } = coloursOf(column);
  const margin = stacks.length > 1 ? 110 : 46;
  const across = clamp((grid.width - margin) / headNumbers.length, 3, 44);
  const down = clamp(290 / lines.length, 5, 34);
  const reach = largest(data.values[column.name].map(Math.abs));
  const decimals = reach >= 10 ? 0 : reach >= 0.1 ? 2 : 3;
  const cells = heads.map((head) => {
    const value = valueOf(column.name, head);
    const [fill, isSignificant] = [
      colourOf(range, value),
      column.significant && valueOf(column.significant, head),
    ];
    const text = isKnown(value) ? value.toFixed(decimals) : "";
    const tip = `${capitalized(head.name)}\n${shown(value)}${isSignificant ? ", significant" : ""}`;
    return {
      ...head,
      fill,
      ink: inkOn(fill),
      text: text.replace(/^(-?)0\./, "$1."),
      tip,
      isSignificant,
    };
  });
  const hasNumbers =
    across >= 27 && down >= 13 && !column.significant && reach >= 0.005 && reach < 1000;
  const middle = {
    x: { ...scaled("x", "head"), band: 0.5 },
    y: { ...scaled("y", "line"), band: 0.5 },
  };
  const box = { width: { scale: "x", band: 1 }, height: { scale: "y", band: 1 } };
  const gap = Math.min(across, down) > 8 ? 0.06 : 0;
  const spec = {
    width: across * headNumbers.length,
    height: down * lines.length,
    signals: [chosenSignal()],
    data: [
      { name: "cells", values: cells },
      { name: "numbers", values: hasNumbers ? cells : [] },
      { name: "dots", values: cells.filter((cell) => cell.isSignificant) },
    ],
    scales: [
      { name: "x", type: "band", domain: headNumbers, range: "width", paddingInner: gap },
      { name: "y", type: "band", domain: lines, range: "height", paddingInner: gap },
      colourScale(range),
    ],
    axes: [
      { scale: "x", orient: "top", title: "Head", domain: false, ticks: false, labelPadding: 4 },
      { scale: "y", orient: "left", title: "Layer", domain: false, ticks: false, labelPadding: 4 },
    ],
    legends: [colourLegend(column.label, 200)],
    marks: [
      mark(
        "rect",
        "cells",
        {
          x: scaled("x", "head"),
          y: scaled("y", "line"),
          ...box,
          fill: "datum.fill",
          tooltip: "datum.tip",
          cursor: fixed("pointer"),
        },
        { name: "cells_drawn" },
      ),
      mark(
        "text",
        "numbers",
        {
          ...middle,
          text: "datum.text",
          fill: "datum.ink",
          fontSize: fixed(10),
          align: fixed("center"),
          baseline: fixed("middle"),
        },
        PASSIVE,
      ),
      mark(
        "symbol",
        "dots",
        { ...middle, fill: "datum.ink", size: fixed(clamp((across * down) / 8, 3, 26)) },
        PASSIVE,
      ),
      ...ring("rect", {
        x: "chosen ? scale('x', chosen.head) : 0",
        y: "chosen ? scale('y', chosen.line) : 0",
        ...box,
      }),
    ],
  };
  const caption = [
    column.meaning,
    meaning,
    column.significant && "A dot marks a significant difference.",
    cells.some((cell) => cell.fill === MISSING) && "A grey head has no value.",
    "Click a head, and move with the arrow keys.",
  ];
  return grid.show(`heads-${column.name}`, spec, caption.filter(Boolean).join(" "), ON_A_HEAD);
}

// Equal values share their mean rank.
function ranks(values) {
  const [first, last] = [new Map(), new Map()];
  [...values]
    .sort((a, b) => a - b)
    .forEach((value, k) => {
      if (!first.has(value)) first.set(value, k);
      last.set(value, k);
    });
  return values.map((value) => (first.get(value) + last.get(value) - values.length + 1) / 2);
}

function rankCorrelation(points) {
  const [x, y] = [ranks(points.map((point) => point.x)), ranks(points.map((point) => point.y))];
  const product = (a, b) => a.reduce((sum, value, k) => sum + value * b[k], 0);
  return points.length > 2 ? product(x, y) / Math.sqrt(product(x, x) * product(y, y)) : NaN;
}

function pointOf(head) {
  const [x, y] = [valueOf(state.against, head), valueOf(state.measure, head)];
  return isKnown(x) && isKnown(y)
    ? {
        id: head.id,
        layer: head.layer,
        x,
        y,
        tip: `${capitalized(head.name)}\n${shown(y)} against ${shown(x)}`,
      }
    : null;
}

function drawScatter() {
  const [across, up] = [columns.get(state.against), columns.get(state.measure)];
  const points = heads.map(pointOf).filter(Boolean);
  const [correlation, width] = [rankCorrelation(points), Math.min(scatter.width - 66, 420)];
  const depth = {
    palette: data.palettes.layers,
    domain: [
      smallest(data.heads.layer),
      largest([1 + smallest(data.heads.layer), ...data.heads.layer]),
    ],
  };
  const scale = (name, range) => ({
    name,
    range,
    domain: { data: "points", field: name },
    zero: false,
    padding: 8,
  });
  const spec = {
    width,
    height: 210,
    title: { text: isKnown(correlation) ? `Rank correlation ${correlation.toFixed(2)}` : " " },
    signals: [chosenSignal()],
    data: [
      {
        name: "points",
        values: points.map((point) => ({ ...point, fill: colourOf(depth, point.layer) })),
      },
    ],
    scales: [scale("x", "width"), scale("y", "height"), colourScale(depth)],
    axes: [
      { scale: "x", orient: "bottom", title: across.label, tickCount: 5, titleLimit: width },
      { scale: "y", orient: "left", title: up.label, tickCount: 6, titleLimit: 240 },
    ],
    legends: [
      { ...colourLegend("Layer", 120), titleOrient: "left", values: depth.domain, format: "d" },
    ],
    marks: [
      mark(
        "symbol",
        "points",
        {
          x: scaled("x", "x"),
          y: scaled("y", "y"),
          fill: "datum.fill",
          size: fixed(points.length > 600 ? 12 : 44),
          stroke: fixed("#999"),
          strokeWidth: fixed(0.4),
          tooltip: "datum.tip",
          cursor: fixed("pointer"),
        },
        { name: "points_drawn" },
      ),
      ...ring("symbol", {
        x: "chosen ? scale('x', chosen.x) : 0",
        y: "chosen ? scale('y', chosen.y) : 0",
        size: fixed(130),
      }),
    ],
  };
  const caption = `${across.meaning && `${across.label}: ${across.meaning} `}Each point is a head, darker in later layers. Near a rank correlation of ±1, one measure says little that the other does not.`;
  return scatter.show(`${up.name}-against-${across.name}`, spec, caption, ON_A_HEAD);
}

function drawHistogram(head) {
  byId("histogram").hidden = !data.histograms[head.row];
  if (byId("histogram").hidden) return undefined;
  const [low, high, total, ...counts] = data.histograms[head.row];
  const step = (high - low) / counts.length;
  const bars = counts.map((count, k) => ({
    from: low + k * step,
    to: low + (k + 1) * step,
    share: count / total,
  }));
  const beyond = 1 - counts.reduce((sum, count) => sum + count) / total;
  const spec = {
    width: Math.min(histogram.width - 66, 340),
    height: 70,
    data: [{ name: "bars", values: bars }],
    scales: [
      { name: "x", domain: [low, high], zero: false, range: "width" },
      { name: "y", domain: { data: "bars", field: "share" }, range: "height" },
    ],
    axes: [
      { scale: "x", orient: "bottom", title: "Curvature κ, over all inputs", tickCount: 5 },
      { scale: "y", orient: "left", title: "Edges", format: "%", tickCount: 2 },
    ],
    marks: [
      mark(
        "rect",
        "bars",
        {
          x: scaled("x", "from"),
          x2: scaled("x", "to"),
          y: scaled("y", "share"),
          y2: "height",
          fill: fixed("#3f8fd0"),
        },
        { name: "bars_drawn" },
      ),
    ],
  };
  const caption =
    beyond > 1e-6 ? `${(100 * beyond).toFixed(1)}% of the edges lie further left.` : "";
  return histogram.show(`distribution-${head.id}`, spec, caption);
}

function describeHead(head) {
  // Without a distribution there is room for all.
  const others = data.histograms[head.row]
    ? []
    : data.columns.filter(({ listed }) => listed).map(({ name }) => name);
  const parts = unique([data.columns[0].name, state.measure, state.against, ...others]).map(
    (name) => {
      const { label, interval, significant } = columns.get(name);
      const [low, high] = (interval ?? []).map((end) => valueOf(end, head));
      const bounds = isKnown(low) ? ` (95% interval ${shown(low)} to ${shown(high)})` : "";
      const verdict = significant
        ? valueOf(significant, head)
          ? ", significant"
          : ", not significant"
        : "";
      return [`${label}: ${shown(valueOf(name, head))}${bounds}${verdict}`, element("br")];
    },
  );
  byId("head-name").textContent = capitalized(head.name);
  byId("head-value").replaceChildren(...parts.flat());
}

function listHeads() {
  const isListed = (name) =>
    columns.get(name)?.listed ||
    [state.measure, state.against, state.sort.replace(/^-/, "")].includes(name);
  const places = ["stack", "layer"].map((name) => ({
    name,
    value: (head) => head[name],
    unlisted: true,
  }));
  const tableColumns = [
    {
      name: "head",
      label: "Head",
      value: (head) => head.row,
      text: (head) => head.name,
      unsaved: true,
    },
    ...places,
    { name: "head", value: (head) => head.head, unlisted: true },
    ...Object.keys(data.values).map((name) => ({
      name,
      label: columns.get(name)?.label,
      value: (head) => valueOf(name, head),
      unlisted: !isListed(name),
    })),
  ];
  headTable.show("heads", tableColumns, heads, state.sort || "head", state.head);
  const explained = data.columns.filter(({ name, meaning }) => meaning && isListed(name));
  const isFirst = (own) => explained.find(({ meaning }) => meaning === own.meaning) === own;
  const entry = ({ label, meaning }) =>
    element("div", {}, element("dt", {}, label), " ", element("dd", {}, meaning));
  byId("table-terms").replaceChildren(...explained.filter(isFirst).map(entry));
}

const [gridFor, scatterFor, histogramFor, tableFor] = [
  drawGrid,
  drawScatter,
  drawHistogram,
  listHeads,
].map(whenChanged);

async function showHeads() {
  const head = chosenHead();
  describeHead(head);
  await gridFor([state.measure, state.stretch, grid.width]);
  await scatterFor([state.measure, state.against, scatter.width]);
  await grid.set({ chosen: head });
  await scatter.set({ chosen: pointOf(head) });
  await histogramFor([head.row, byId("head").clientWidth], head);
  await tableFor([state.head, state.measure, state.against, state.sort]);
}
