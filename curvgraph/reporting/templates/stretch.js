// The stretch of a long text that its graph shows, and the overview of the whole text above it.

// A text is drawn whole while its tokens can be this wide.
const NARROWEST_TOKEN = 9;
const TOKEN_IN_A_STRETCH = 11;
const DISTANT_SHARE = 0.15;
const OVERVIEW_ARCS = 150;
const ARCS_OF_A_TOKEN = 8;
const ARCS_HEIGHT = 70;
const STRIP_HEIGHT = 14;

// Returns how many consecutive tokens fit into this width, and how many distant ones beside them.
function roomFor(tokens, width) {
  const usableWidth = width - TEXT_MARGIN;
  const gapCount = tokens.filter((_, k) => followsGap(tokens, k)).length;
  if ((tokens.length + gapCount) * NARROWEST_TOKEN <= usableWidth) {
    return { near: tokens.length, distant: 0 };
  }
  const slots = Math.floor(usableWidth / TOKEN_IN_A_STRETCH);
  const distant = Math.floor(slots * DISTANT_SHARE);
  // A distant token also needs a slot for the gap beside it.
  return { near: Math.min(slots - 2 * distant, tokens.length), distant };
}

// Returns the `count` tokens that begin at the position `from`, or the last `count`.
function stretchFrom(tokens, from, count) {
  const index = tokens.findIndex(({ id }) => id >= from);
  const start = Math.min(index < 0 ? Infinity : index, tokens.length - count);
  return tokens.slice(start, start + count);
}

const isWithin = (stretch, id) => stretch.length > 0 && id >= stretch[0].id && id <= stretch.at(-1).id;
const leadsFrom = (stretch, edge) => isWithin(stretch, edge.source) || isWithin(stretch, edge.target);

// Returns the stretch to show: the one that the reader moved to, or else one that has the chosen
// token or edge. The `earlier` stretch stays if it has them.
function chooseStretch(tokens, count, edge, earlier) {
  if (state.from) return stretchFrom(tokens, Number(state.from), count);
  const ends = edge ? [edge.source, edge.target].sort((a, b) => a - b) : [0];
  const anchors = state.token ? [chosenToken()] : ends;
  const unmoved = stretchFrom(tokens, earlier[0]?.id ?? 0, count);
  if (earlier.length > 0 && isWithin(unmoved, anchors.at(-1))) return unmoved;
  const [first, last] = [anchors[0], anchors.at(-1)];
  const middle = last - first < count - 2 ? (first + last) / 2 : last;
  return stretchFrom(tokens, Math.ceil(middle - count / 2), count);
}

// Returns the tokens outside the stretch to which its edges lead, the most strongly joined first.
function distantTokens(graph, stretch, chosenEdge) {
  const scores = new Map();
  for (const edge of graph.edges) {
    if (!isVisible(graph, edge) || !leadsFrom(stretch, edge)) continue;
    let score = edge.weight ?? 1;
    if (touches(edge, chosenToken())) score += 1e3;
    if (edge.id === chosenEdge?.id) score += 1e6;
    for (const id of [edge.source, edge.target]) {
      if (!isWithin(stretch, id)) scores.set(id, (scores.get(id) ?? 0) + score);
    }
  }
  const ids = [...scores.keys()].sort((a, b) => scores.get(b) - scores.get(a));
  return ids.map((id) => graph.tokensById.get(id));
}

// Returns bins of consecutive tokens, each with the mean curvature of those that have one.
function overviewBins(graph, tokens, width, range) {
  const binSize = Math.ceil(tokens.length / (width / 3));
  const bins = [];
  for (let start = 0; start < tokens.length; start += binSize) {
    const members = tokens.slice(start, start + binSize);
    const known = members.map(({ curvature }) => curvature).filter(isKnown);
    const mean = known.reduce((sum, curvature) => sum + curvature, 0) / known.length;
    const words = isolated(tokens.slice(start, start + 8).map(({ text }) => text).join(" "));
    const value = isKnown(mean) ? `curvature ${mean.toFixed(3)}` : "no curvature";
    bins.push({
      position: members[0].id,
      end: members.at(-1).id + 1,
      fill: isKnown(mean) ? colourOf(range, mean) : null,
      isAnswer: members.some(({ id }) => graph.layout.segments[id] === "answer"),
      tip: `Token ${members[0].id}: ${words}\n${value}`,
    });
  }
  return bins;
}

// Keeps the first few edges of each token, so that one that many attend to leaves room for others.
function fewOfEachToken(edges) {
  const counts = new Map();
  return edges.filter(({ source, target }) => {
    for (const id of [source, target]) counts.set(id, (counts.get(id) ?? 0) + 1);
    return Math.max(counts.get(source), counts.get(target)) <= ARCS_OF_A_TOKEN;
  });
}

// The overview has the tokens' curvature as a strip, and above it the strongest long edges: those
// that lead from the stretch, and more faintly the others.
function overviewSpec(graph, tokens, stretch, availableWidth, { range }) {
  const width = availableWidth - TEXT_MARGIN;
  const domain = [0, tokens.at(-1).id + 1];
  const xOf = (id) => ((id + 0.5) * width) / domain[1];
  const isLong = ({ source, target }) => Math.abs(source - target) > stretch.length / 2;
  const longEdges = graph.edges
    .filter((edge) => isVisible(graph, edge) && isLong(edge) && !touchesSink(graph, edge))
    .sort((a, b) => b.weight - a.weight);
  const arcOf = (edge) => {
    const [left, right] = [edge.source, edge.target].sort((a, b) => a - b).map(xOf);
    const rise = (ARCS_HEIGHT - 4) * ((right - left) / width) ** 0.4;
    return {
      edge: edge.id,
      path: `M${left},${ARCS_HEIGHT}a${(right - left) / 2},${rise} 0 0 1 ${right - left},0`,
      stroke: colourOf(range, edge.curvature),
      isSolved: isKnown(edge.curvature),
      isLit: leadsFrom(stretch, edge),
    };
  };
  const arcs = [false, true].flatMap((isLit) =>
    fewOfEachToken(longEdges.filter((edge) => leadsFrom(stretch, edge) === isLit))
      .slice(0, OVERVIEW_ARCS)
      .map(arcOf),
  );
  const across = { x: scaled("x", "position"), x2: scaled("x", "end") };
  const height = ARCS_HEIGHT + STRIP_HEIGHT;
  const strip = { y: fixed(ARCS_HEIGHT), y2: fixed(height) };
  const frames = [{ position: stretch[0].id, end: stretch.at(-1).id + 1 }];
  return {
    width,
    height,
    data: datasets({ arcs, frames, bins: overviewBins(graph, tokens, width, range) }),
    scales: [{ name: "x", domain, range: "width" }],
    axes: [{ scale: "x", orient: "bottom", offset: 4, tickCount: width / 90, labelFlush: true }],
    marks: [
      mark(
        "path",
        "arcs",
        {
          path: "datum.path",
          stroke: "datum.stroke",
          strokeDash: DASH_IF_UNSOLVED,
          opacity: "datum.isLit ? 0.9 : 0.18",
        },
        { ...PASSIVE, name: "long_edges" },
      ),
      mark("rect", null, { ...strip, x: fixed(0), x2: "width", stroke: fixed("#888") }, PASSIVE),
      mark("rect", "bins", { ...across, ...strip, fill: "datum.fill" }, PASSIVE),
      mark(
        "rect",
        "bins",
        {
          ...across,
          y: fixed(height),
          height: fixed(3),
          fill: `datum.isAnswer ? '${HIGHLIGHT_COLOUR}' : null`,
        },
        PASSIVE,
      ),
      mark(
        "rect",
        "frames",
        { ...across, y: fixed(0), y2: "height", stroke: TEXT_COLOUR, strokeWidth: fixed(1.5) },
        { ...PASSIVE, name: "stretch" },
      ),
      mark(
        "rect",
        "bins",
        {
          ...across,
          y: fixed(0),
          y2: "height",
          fill: fixed("#000"),
          fillOpacity: fixed(0),
          tooltip: "datum.tip",
          cursor: fixed("pointer"),
        },
        { name: "overview_targets" },
      ),
    ],
  };
}
