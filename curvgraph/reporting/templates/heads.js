// The views of all heads: a grid, a scatter plot and a table. They share the chosen head.
const layerNames = unique(heads.map((head) => head.layerName));
const headNumbers = unique(heads.map((head) => head.head)).sort((a, b) => a - b);
const headsOfLayer = (layerName) => heads.filter((head) => head.layerName === layerName);

function stepWithinLayer(offset) {
  const current = chosenHead();
  const layerHeads = headsOfLayer(current.layerName);
  const next = layerHeads[layerHeads.indexOf(current) + offset] ?? current;
  return { head: next.id };
}

// Layers may have different heads, so the step goes to the head with the nearest number.
function stepAcrossLayers(offset) {
  const current = chosenHead();
  const layerHeads = headsOfLayer(layerNames[layerNames.indexOf(current.layerName) + offset]);
  const gaps = layerHeads.map((other) => Math.abs(other.head - current.head));
  const next = layerHeads[gaps.indexOf(smallest(gaps))] ?? current;
  return { head: next.id };
}

const walkHeads = onKeys({
  ArrowLeft: () => stepWithinLayer(-1),
  ArrowRight: () => stepWithinLayer(1),
  ArrowUp: () => stepAcrossLayers(-1),
  ArrowDown: () => stepAcrossLayers(1),
});
const grid = new Chart(byId("grid"), "the grid of heads", walkHeads);
const scatter = new Chart(byId("scatter"), "the scatter plot of heads", walkHeads);
grid.signalsForSaving = () => ({ chosen: null });
scatter.signalsForSaving = () => ({ chosen: null });
const histogram = new Chart(byId("histogram"), "the head's distribution");
const headTable = new Table(byId("table"), "the table of heads", {
  rowsPerPage: 12,
  changesFor: (head) => ({ head: head.id }),
  onSort: (sort) => choose({ sort: sort === "head" ? "" : sort }),
});
const HEAD_LISTENERS = {
  click: ({ id }) => {
    if (headsById.has(id)) choose({ head: id });
  },
};
const chosenSignal = () => ({ name: "chosen", value: null });
// These marks draw a ring around the chosen head.
const ringMarks = (type, place) => [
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

// Returns a column's colour range, and a sentence on what the colours mean.
function coloursOf(column) {
  const range = colourRange(column.scale, data.values[column.name]);
  const meanings = {
    curvature: "Red is −1 and below, white 0 and blue 1.",
    amount: "Dark is low and yellow is high.",
    difference: "Orange is below 0, white 0 and purple above.",
  };
  const kind = range.palette === data.palettes.amount ? "amount" : column.scale;
  return { range, meaning: meanings[kind] };
}

function decimalsFor(largestMagnitude) {
  if (largestMagnitude >= 10) return 0;
  return largestMagnitude >= 0.1 ? 2 : 3;
}

function gridCell(head, column, range, decimals) {
  const value = valueOf(column.name, head);
  const fill = colourOf(range, value);
  const isSignificant = column.significant ? Boolean(valueOf(column.significant, head)) : false;
  // The zero before the point is left out, to save room.
  const text = isKnown(value) ? value.toFixed(decimals).replace(/^(-?)0\./, "$1.") : "";
  const tip = `${capitalized(head.name)}\n${formatNumber(value)}${isSignificant ? ", significant" : ""}`;
  return { ...head, fill, textColour: textColourOn(fill), text, tip, isSignificant };
}

function drawGrid() {
  const column = columns.get(state.measure);
  const { range, meaning: colourMeaning } = coloursOf(column);
  const margin = stacks.length > 1 ? 110 : 46;
  const cellWidth = clamp((grid.width - margin) / headNumbers.length, 3, 44);
  const cellHeight = clamp(290 / layerNames.length, 5, 34);
  const largestMagnitude = largest(data.values[column.name].map(Math.abs));
  const cells = heads.map((head) => gridCell(head, column, range, decimalsFor(largestMagnitude)));
  const numbersFit =
    cellWidth >= 27 && cellHeight >= 13 && largestMagnitude >= 0.005 && largestMagnitude < 1000;
  const hasNumbers = numbersFit && !column.significant;
  const middle = {
    x: { ...scaled("x", "head"), band: 0.5 },
    y: { ...scaled("y", "layerName"), band: 0.5 },
  };
  const box = { width: { scale: "x", band: 1 }, height: { scale: "y", band: 1 } };
  const gap = Math.min(cellWidth, cellHeight) > 8 ? 0.06 : 0;
  const spec = {
    width: cellWidth * headNumbers.length,
    height: cellHeight * layerNames.length,
    signals: [chosenSignal()],
    data: [
      { name: "cells", values: cells },
      { name: "numbers", values: hasNumbers ? cells : [] },
      { name: "dots", values: cells.filter((cell) => cell.isSignificant) },
    ],
    scales: [
      { name: "x", type: "band", domain: headNumbers, range: "width", paddingInner: gap },
      { name: "y", type: "band", domain: layerNames, range: "height", paddingInner: gap },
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
          y: scaled("y", "layerName"),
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
          fill: "datum.textColour",
          fontSize: fixed(10),
          align: fixed("center"),
          baseline: fixed("middle"),
        },
        PASSIVE,
      ),
      mark(
        "symbol",
        "dots",
        {
          ...middle,
          fill: "datum.textColour",
          size: fixed(clamp((cellWidth * cellHeight) / 8, 3, 26)),
        },
        PASSIVE,
      ),
      ...ringMarks("rect", {
        x: "chosen ? scale('x', chosen.head) : 0",
        y: "chosen ? scale('y', chosen.layerName) : 0",
        ...box,
      }),
    ],
  };
  const sentences = [
    column.meaning,
    colourMeaning,
    column.significant ? "A dot marks a significant difference." : "",
    cells.some((cell) => cell.fill === MISSING_COLOUR) ? "A grey head has no value." : "",
    "Click a head, and move with the arrow keys.",
  ];
  const caption = sentences.filter(Boolean).join(" ");
  return grid.show(`heads-${column.name}`, spec, caption, HEAD_LISTENERS);
}

// Returns each value's rank minus the middle rank. Equal values share their mean rank.
function centredRanks(values) {
  const firstRank = new Map();
  const lastRank = new Map();
  const ascending = [...values].sort((a, b) => a - b);
  ascending.forEach((value, rank) => {
    if (!firstRank.has(value)) firstRank.set(value, rank);
    lastRank.set(value, rank);
  });
  return values.map(
    (value) => (firstRank.get(value) + lastRank.get(value) - values.length + 1) / 2,
  );
}

function rankCorrelation(points) {
  const x = centredRanks(points.map((point) => point.x));
  const y = centredRanks(points.map((point) => point.y));
  const dot = (a, b) => a.reduce((sum, value, k) => sum + value * b[k], 0);
  return points.length > 2 ? dot(x, y) / Math.sqrt(dot(x, x) * dot(y, y)) : NaN;
}

// Returns a head's point in the scatter plot, or null if it lacks one of the two values.
function pointOf(head) {
  const x = valueOf(state.against, head);
  const y = valueOf(state.measure, head);
  if (!isKnown(x) || !isKnown(y)) return null;
  const tip = `${capitalized(head.name)}\n${formatNumber(y)} against ${formatNumber(x)}`;
  return { id: head.id, layer: head.layer, x, y, tip };
}

function drawScatter() {
  const xColumn = columns.get(state.against);
  const yColumn = columns.get(state.measure);
  const points = heads.map(pointOf).filter(Boolean);
  const correlation = rankCorrelation(points);
  const width = Math.min(scatter.width - 66, 420);
  const firstLayer = smallest(data.heads.layer);
  const layerColours = {
    palette: data.palettes.layers,
    domain: [firstLayer, Math.max(largest(data.heads.layer), firstLayer + 1)],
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
        values: points.map((point) => ({ ...point, fill: colourOf(layerColours, point.layer) })),
      },
    ],
    scales: [scale("x", "width"), scale("y", "height"), colourScale(layerColours)],
    axes: [
      { scale: "x", orient: "bottom", title: xColumn.label, tickCount: 5, titleLimit: width },
      { scale: "y", orient: "left", title: yColumn.label, tickCount: 6, titleLimit: 240 },
    ],
    legends: [
      {
        ...colourLegend("Layer", 120),
        titleOrient: "left",
        values: layerColours.domain,
        format: "d",
      },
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
      ...ringMarks("symbol", {
        x: "chosen ? scale('x', chosen.x) : 0",
        y: "chosen ? scale('y', chosen.y) : 0",
        size: fixed(130),
      }),
    ],
  };
  const xMeaning = xColumn.meaning ? `${xColumn.label}: ${xColumn.meaning} ` : "";
  const caption =
    `${xMeaning}Each point is a head, darker in later layers. ` +
    "Near a rank correlation of ±1, one measure says little that the other does not.";
  return scatter.show(`${yColumn.name}-against-${xColumn.name}`, spec, caption, HEAD_LISTENERS);
}

function drawHistogram(head) {
  byId("histogram").hidden = !data.histograms[head.row];
  if (byId("histogram").hidden) return undefined;
  const [low, high, total, ...counts] = data.histograms[head.row];
  const binWidth = (high - low) / counts.length;
  const bars = counts.map((count, k) => ({
    from: low + k * binWidth,
    to: low + (k + 1) * binWidth,
    share: count / total,
  }));
  const shareLeftOut = 1 - counts.reduce((sum, count) => sum + count) / total;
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
    shareLeftOut > 1e-6 ? `${(100 * shareLeftOut).toFixed(1)}% of the edges lie further left.` : "";
  return histogram.show(`distribution-${head.id}`, spec, caption);
}

// Returns a line with a head's value in a column, and its interval and significance if it has them.
function describeValue(name, head) {
  const { label, interval, significant } = columns.get(name);
  let text = `${label}: ${formatNumber(valueOf(name, head))}`;
  const [low, high] = (interval ?? []).map((boundName) => valueOf(boundName, head));
  if (isKnown(low)) text += ` (95% interval ${formatNumber(low)} to ${formatNumber(high)})`;
  if (significant) text += valueOf(significant, head) ? ", significant" : ", not significant";
  return text;
}

function describeHead(head) {
  // Without a histogram, there is room for all the listed columns.
  const otherNames = data.histograms[head.row]
    ? []
    : data.columns.filter(({ listed }) => listed).map(({ name }) => name);
  const names = unique([data.columns[0].name, state.measure, state.against, ...otherNames]);
  const lines = names.flatMap((name) => [describeValue(name, head), element("br")]);
  byId("head-name").textContent = capitalized(head.name);
  byId("head-value").replaceChildren(...lines);
}

function listHeads() {
  const chosenNames = [state.measure, state.against, sortColumnName(state.sort)];
  const isListed = (name) => columns.get(name)?.listed || chosenNames.includes(name);
  const placeColumns = ["stack", "layer", "head"].map((name) => ({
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
    ...placeColumns,
    ...Object.keys(data.values).map((name) => ({
      name,
      label: columns.get(name)?.label,
      value: (head) => valueOf(name, head),
      unlisted: !isListed(name),
    })),
  ];
  headTable.show("heads", tableColumns, heads, state.sort || "head", state.head);
  const explained = data.columns.filter(({ name, meaning }) => meaning && isListed(name));
  const isFirstWithItsMeaning = (column) =>
    explained.find(({ meaning }) => meaning === column.meaning) === column;
  const definition = ({ label, meaning }) =>
    element("div", {}, element("dt", {}, label), " ", element("dd", {}, meaning));
  byId("table-terms").replaceChildren(...explained.filter(isFirstWithItsMeaning).map(definition));
}

const updateGrid = whenChanged(drawGrid);
const updateScatter = whenChanged(drawScatter);
const updateHistogram = whenChanged(drawHistogram);
const updateHeadTable = whenChanged(listHeads);

async function showHeads() {
  const head = chosenHead();
  describeHead(head);
  await updateGrid([state.measure, state.stretch, grid.width]);
  await updateScatter([state.measure, state.against, scatter.width]);
  await grid.setSignals({ chosen: head });
  await scatter.setSignals({ chosen: pointOf(head) });
  await updateHistogram([head.row, byId("head").clientWidth], head);
  await updateHeadTable([state.head, state.measure, state.against, state.sort]);
}
