// The chart of a graph: arcs between tokens, or lines between an image's patches.
const LONGEST_LABEL = 78;
const WIDEST_LINE = 7;
// This stands for a token's id when no token is chosen or pointed at.
const NO_TOKEN = -1;

const touches = (edge, id) => edge.source === id || edge.target === id;
const chosenToken = () => (state.token ? Number(state.token) : NO_TOKEN);

function isVisible(graph, edge) {
  const touchesSink = graph.sinks.has(edge.source) || graph.sinks.has(edge.target);
  // An edge whose weight was not kept is never too weak.
  const isTooWeak = edge.weight < state.least;
  return !isTooWeak && !(state.sink && touchesSink);
}

function imageMarks(graph, { width, imageHeight }) {
  const box = { x: fixed(0), width: fixed(width), height: fixed(imageHeight) };
  return [
    mark("rect", null, { ...box, fill: fixed("#fff") }, PASSIVE),
    mark(
      "image",
      null,
      { ...box, url: fixed(graph.image), aspect: fixed(false), opacity: fixed(0.45) },
      { ...PASSIVE, name: "picture" },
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

function edgeTooltip(graph, edge) {
  const attention = edge.weight ? `, attention ${formatThreeDigits(edge.weight)}` : "";
  return `${edgeName(graph, edge)}\ncurvature ${edge.curvature.toFixed(3)}${attention}`;
}

function tokenTooltip(graph, { id, curvature }) {
  const lines = [tokenName(graph, id)];
  const segment = graph.layout.segments[id];
  if (segment && !graph.image) lines.push(segment);
  if (isKnown(curvature)) lines.push(`curvature ${curvature.toFixed(3)}`);
  return lines.join("\n");
}

// Returns the angle and the font size of the tokens' labels, and the height that they take up.
function labelStyle(graph, labels, step) {
  let angle;
  if (graph.image) angle = labels.length > 5 ? -60 : 0;
  else angle = step < 16 ? -90 : -50;
  const fontSize = graph.image ? 12 : Math.min(step + 1, 12);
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
    .filter((edge) => places.has(edge.source) && isVisible(graph, edge))
    .sort((a, b) => a.weight - b.weight)
    .map((edge) => ({
      edge: edge.id,
      source: edge.source,
      target: edge.target,
      path: placement.path(places.get(edge.source), places.get(edge.target)),
      width: edge.weight === undefined ? 2.5 : 0.6 + ((widest - 0.6) * edge.weight) / largestWeight,
      stroke: colourOf(range, edge.curvature),
      tip: edgeTooltip(graph, edge),
    }));
  const tokens = nodes.map((node) => ({
    token: node.id,
    text: node.text,
    ...places.get(node.id),
    fill: colourOf(range, node.curvature),
    isAnswer: graph.layout.segments[node.id] === "answer",
    tip: tokenTooltip(graph, node),
  }));
  const labels = tokens.filter((token) => !graph.image || token.isBelowImage);
  const gaps = graph.image ? [] : tokens.filter((_, k) => followsGap(nodes, k));
  const { angle, fontSize, labelHeight } = labelStyle(graph, labels, step);
  const bands = graph.image ? [] : segmentBands(graph, nodes, placement);
  const legendOffset = labelHeight + (bands.length > 0 ? 26 : 8);
  const dotSize = graph.image ? clamp(step ** 2 / 22, 4, 40) : Math.min(step, 12) ** 2 / 2;
  const isLit = "pointed < 0 || datum.source === pointed || datum.target === pointed";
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
    title: { text: title, limit: Math.max(availableWidth - 10, placement.width) },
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
      ...datasets({ tokens, labels, gaps, bands }),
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
      ...(graph.image ? imageMarks(graph, placement) : []),
      mark(
        "path",
        "edges",
        {
          ...line,
          stroke: "datum.stroke",
          strokeWidth: "datum.width",
          opacity: `${isLit} ? 0.85 : 0.07`,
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
          stroke: "datum.token === pointed ? '#ffc233' : '#333'",
          strokeWidth: "datum.token === pointed ? 2.5 : 0.5",
          size: `datum.token === pointed ? 130 : ${dotSize}`,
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
