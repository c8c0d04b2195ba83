// The chart of a graph: arcs between tokens, or lines between an image's patches.
const LONGEST_LABEL = 78;
const WIDEST_LINE = 7;
// This stands for a token's id when no token is chosen or pointed at.
const NO_TOKEN = -1;

const touches = (edge, id) => edge.source === id || edge.target === id;
const chosenToken = () => (state.token ? Number(state.token) : NO_TOKEN);

const touchesSink = (graph, edge) => graph.sinks.has(edge.source) || graph.sinks.has(edge.target);
const DASH_IF_UNSOLVED = "datum.isSolved ? [] : [3, 5]";

function isVisible(graph, edge) {
  // An edge whose weight was not kept is never too weak.
  const isTooWeak = edge.weight < state.least;
  const isOutside = !edge.isInSegment && !state.outside;
  return !isTooWeak && !isOutside && !(state.sink && touchesSink(graph, edge));
}

// The image lies under its patches' colours, or if all lines are drawn, faintly under those.
function imageMarks(graph, { width, imageHeight, step }) {
  const box = { x: fixed(0), width: fixed(width), height: fixed(imageHeight) };
  return [
    mark("rect", null, { ...box, fill: fixed("#fff") }, PASSIVE),
    mark(
      "image",
      null,
      {
        ...box,
        url: fixed(state.lines ? graph.image : graph.greyImage),
        aspect: fixed(false),
        opacity: fixed(state.lines ? 0.45 : 1),
      },
      { ...PASSIVE, name: "picture" },
    ),
    mark(
      "rect",
      "patches",
      {
        xc: "datum.x",
        yc: "datum.y",
        width: fixed(step),
        height: fixed(step),
        fill: "datum.fill",
        opacity: fixed(0.62),
      },
      { ...PASSIVE, name: "patches_drawn" },
    ),
  ];
}

// Returns a band for each stretch of tokens that share a segment, if there are several.
function segmentBands({ layout }, nodes, { places, step }) {
  const bands = [];
  for (const { id } of nodes) {
    const name = layout.segments[id];
    const { x } = places.get(id);
    if (bands.at(-1)?.name !== name) bands.push({ name, from: x - step / 2 + 1 });
    bands.at(-1).to = x + step / 2 - 1;
  }
  const isPlainText = bands.every(({ name }) => ["text", "template"].includes(name));
  if (bands.length < 2 || isPlainText) return [];
  const fillOf = (name, k) => {
    if (name === "answer") return HIGHLIGHT_COLOUR;
    return k % 2 === 0 ? "#777" : "#b5b5b5";
  };
  return bands.map((band, k) => ({ ...band, fill: fillOf(band.name, k) }));
}

const curvatureInWords = (curvature) =>
  isKnown(curvature) ? `curvature ${curvature.toFixed(3)}` : "no curvature";

function edgeTooltip(graph, edge) {
  const attention = edge.weight ? `, attention ${formatThreeDigits(edge.weight)}` : "";
  return `${edgeName(graph, edge)}\n${curvatureInWords(edge.curvature)}${attention}`;
}

function tokenTooltip(graph, { id, curvature }) {
  const lines = [tokenName(graph, id)];
  const segment = graph.layout.segments[id];
  if (segment && !graph.image) lines.push(segment);
  lines.push(curvatureInWords(curvature));
  return lines.join("\n");
}

// Returns the angle and the font size of the tokens' labels, and the height that they take up.
function labelStyle(graph, labels, step) {
  let angle;
  if (graph.image) angle = labels.length > 5 ? -60 : 0;
  else angle = step < 16 ? -90 : -50;
  const fontSize = graph.image ? 12 : Math.min(step, 12);
  const mostCharacters = largest([1, ...labels.map(({ text }) => text.length)]);
  const labelLength = Math.min(LONGEST_LABEL, 0.62 * fontSize * mostCharacters);
  const labelHeight = labels.length > 0 ? 22 - labelLength * Math.sin((angle * Math.PI) / 180) : 0;
  return { angle, fontSize, labelHeight };
}

function graphSpec(graph, nodes, availableWidth, { range, largestWeight, title }) {
  const placement = graph.image
    ? placeOverImage(graph, Math.min(availableWidth - 8, 512))
    : placeAlongLine(nodes, availableWidth);
  const { places, step, height } = placement;
  const widest = graph.image
    ? clamp(step / 4.5, 1.6, WIDEST_LINE)
    : Math.min(step / 2.5, WIDEST_LINE);
  const edges = graph.edges
    .filter((edge) => places.has(edge.source) && places.has(edge.target) && isVisible(graph, edge))
    .sort((a, b) => a.weight - b.weight)
    .map((edge) => ({
      edge: edge.id,
      source: edge.source,
      target: edge.target,
      path: placement.path(places.get(edge.source), places.get(edge.target)),
      width: edge.weight === undefined ? 2.5 : 0.6 + ((widest - 0.6) * edge.weight) / largestWeight,
      stroke: colourOf(range, edge.curvature),
      isSolved: isKnown(edge.curvature),
      tip: edgeTooltip(graph, edge),
    }));
  const tokens = nodes.map((node) => ({
    token: node.id,
    text: node.text,
    ...places.get(node.id),
    fill: isKnown(node.curvature) ? colourOf(range, node.curvature) : null,
    isAnswer: graph.layout.segments[node.id] === "answer",
    tip: tokenTooltip(graph, node),
  }));
  const showsPatches = Boolean(graph.image) && !state.lines;
  const patches = showsPatches ? tokens.filter((token) => !token.isBelowImage) : [];
  const labels = tokens.filter((token) => !graph.image || token.isBelowImage);
  const gaps = graph.image ? [] : tokens.filter((_, k) => followsGap(nodes, k));
  const { angle, fontSize, labelHeight } = labelStyle(graph, labels, step);
  const bands = graph.image ? [] : segmentBands(graph, nodes, placement);
  const legendOffset = labelHeight + (bands.length > 0 ? 26 : 8);
  const dotSize = graph.image ? clamp(step ** 2 / 22, 4, 40) : Math.min(step, 12) ** 2 / 2;
  // Over coloured patches, only the lines of the token that is pointed at are drawn.
  const touchesPointed = "datum.source === pointed || datum.target === pointed";
  const isLit = showsPatches ? `(${touchesPointed})` : `(pointed < 0 || ${touchesPointed})`;
  const line = { path: "datum.path", strokeCap: fixed("round") };
  const clickable = { tooltip: "datum.tip", cursor: fixed("pointer") };
  const legendWeights = [0.1, 0.5, 0.95].map((share) =>
    Number((share * largestWeight).toPrecision(1)),
  );
  const widthLegend = {
    strokeWidth: "width",
    values: unique(legendWeights),
    title: "Attention",
    orient: "bottom",
    direction: "horizontal",
    offset: legendOffset,
    symbolType: "stroke",
    symbolStrokeColor: "#888",
    symbolSize: 200,
    format: "~g",
  };
  return {
    width: placement.width,
    height,
    signals: [
      { name: "pointed", value: NO_TOKEN },
      { name: "chosen", value: "" },
    ],
    data: [
      { name: "edges", values: edges },
      {
        name: "chosenEdge",
        source: "edges",
        transform: [{ type: "filter", expr: "datum.edge === chosen" }],
      },
      ...datasets({ tokens, patches, labels, gaps, bands }),
    ],
    scales: [
      colourScale(range),
      { name: "width", domain: [0, largestWeight || 1], range: [0.6, widest] },
    ],
    legends: [
      colourLegend("Curvature κ", 130, legendOffset),
      ...(largestWeight > 0 ? [widthLegend] : []),
    ],
    marks: [
      // Vega's own title would move out of the chart when a chosen edge grows wider.
      mark(
        "text",
        null,
        { x: fixed(0), y: fixed(-10), text: fixed(title), fontSize: fixed(12) },
        { ...PASSIVE, name: "graph_title" },
      ),
      ...(graph.image ? imageMarks(graph, placement) : []),
      mark(
        "path",
        "edges",
        {
          ...line,
          stroke: showsPatches ? fixed("#000") : "datum.stroke",
          strokeWidth: "datum.width",
          strokeDash: DASH_IF_UNSOLVED,
          opacity: `${isLit} ? 0.85 : ${showsPatches ? 0 : 0.07}`,
        },
        { ...PASSIVE, name: "edges_drawn" },
      ),
      mark(
        "path",
        "chosenEdge",
        {
          ...line,
          stroke: graph.image ? fixed("#000") : TEXT_COLOUR,
          strokeWidth: "datum.width + 4",
        },
        { ...PASSIVE, name: "chosen_edge" },
      ),
      mark(
        "path",
        "chosenEdge",
        { ...line, stroke: "datum.stroke", strokeWidth: "max(datum.width, 1.5)" },
        PASSIVE,
      ),
      // These invisible paths are wider than the lines, which would be hard to click.
      mark("path", "edges", {
        ...line,
        ...clickable,
        stroke: fixed("#000"),
        strokeOpacity: fixed(0),
        strokeWidth: `${isLit} ? max(datum.width, 7) : 0`,
      }),
      mark(
        "text",
        "gaps",
        { x: `datum.x - ${step}`, y: "datum.y", text: fixed("…"), align: fixed("center") },
        PASSIVE,
      ),
      mark(
        "rect",
        "bands",
        {
          x: "datum.from",
          x2: "datum.to",
          y: fixed(height + labelHeight),
          height: fixed(4),
          fill: "datum.fill",
          tooltip: "datum.name",
        },
        { name: "segments" },
      ),
      mark(
        "text",
        "bands",
        {
          x: "datum.from",
          y: fixed(height + labelHeight + 16),
          text: "datum.name === 'answer' || datum.to - datum.from > 7 * length(datum.name) ? datum.name : ''",
          fontWeight: "datum.name === 'answer' ? 'bold' : 'normal'",
        },
        PASSIVE,
      ),
      mark(
        "text",
        "labels",
        {
          ...clickable,
          x: "datum.x",
          y: "datum.y + 9",
          text: "datum.text",
          angle: fixed(angle),
          align: fixed(angle === 0 ? "center" : "right"),
          baseline: fixed(angle === 0 ? "top" : "middle"),
          limit: fixed(LONGEST_LABEL),
          fontSize: fixed(fontSize),
          fontWeight: "datum.isAnswer || datum.token === pointed ? 'bold' : 'normal'",
        },
        { name: "labels_drawn" },
      ),
      mark(
        "symbol",
        "tokens",
        {
          x: "datum.x",
          y: "datum.y",
          fill: "datum.fill",
          stroke: "datum.token === pointed ? '#ffc233' : datum.fill ? '#333' : '#888'",
          strokeWidth: "datum.token === pointed ? 2.5 : 0.5",
          size: `datum.token === pointed ? 130 : ${showsPatches} && !datum.isBelowImage ? 0 : ${dotSize}`,
        },
        { ...PASSIVE, name: "tokens_drawn" },
      ),
      mark(
        "symbol",
        "tokens",
        {
          ...clickable,
          x: "datum.x",
          y: "datum.y",
          fill: fixed("#000"),
          fillOpacity: fixed(0),
          size: fixed(Math.min(step * (graph.image ? 0.6 : 1), 20) ** 2),
        },
        { name: "token_targets" },
      ),
    ],
  };
}

function edgeName(graph, { source, target }) {
  return `${tokenName(graph, source)} ${data.directed ? "→" : "↔"} ${tokenName(graph, target)}`;
}
