// Unpacking one head's graph on one input, as storage/drawings.py packed it.
const whole = (code) => code;
const fromCurvatureCode = (code) => (code ? (1001 - code) / 1000 : NaN);
const fromRoot = (code) => (code / 32) ** 2;
const fromThreeDigits = (code) =>
  code && Number(`${(code % 900) + 100}e${Math.floor(code / 900) - 40}`);
const PACKED_ARRAYS = {
  nodes: whole,
  tokenCurvature: fromCurvatureCode,
  attention: fromRoot,
  measures: fromRoot,
  source: whole,
  target: whole,
  curvature: fromCurvatureCode,
  weight: fromThreeDigits,
  moved: (code) => code / 100,
  giver: whole,
  taker: whole,
  mass: fromThreeDigits,
  distance: fromThreeDigits,
};

async function unpacked(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let start = bytes.indexOf(10) + 1;
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  const arrays = Object.entries(PACKED_ARRAYS).map(([name, decode], k) => {
    const [width, ...shape] = header[k];
    const codes = new Float64Array(shape.reduce((size, side) => size * side));
    for (let plane = 0; plane < width; plane++) {
      const unit = 256 ** plane;
      for (let place = 0; place < codes.length; place++) codes[place] += unit * bytes[start++];
    }
    return [name, Object.assign(codes.map(decode), { shape })];
  });
  return Object.fromEntries(arrays);
}

const edgeId = (a, b) => `${Math.min(a, b)}-${Math.max(a, b)}`;

// One run's view of a head on an input. Tokens are known by their numbers in `layout`.
async function graphOf(side, [layoutNumber, text]) {
  const [arrays, layout] = [await unpacked(text), side.layouts[layoutNumber]];
  const size = arrays.nodes.shape[1];
  const nodes = [...arrays.nodes].map((id, place) => {
    const [window, index] = [Math.floor(place / size), place % size];
    return { id, window, index, text: layout.texts[id], curvature: arrays.tokenCurvature[place] };
  });
  const count = arrays.mass.shape[1];
  const flowsOf = (edge) =>
    Array.from({ length: count }, (_, k) =>
      Object.fromEntries(
        ["giver", "taker", "mass", "distance"].map((name) => [
          name,
          arrays[name][edge * count + k],
        ]),
      ),
    ).filter((flow) => flow.mass > 0);
  const edges = [...arrays.source].map((source, k) => ({
    id: data.directed ? `${source}-${arrays.target[k]}` : edgeId(source, arrays.target[k]),
    source,
    target: arrays.target[k],
    curvature: arrays.curvature[k],
    weight: arrays.weight[k],
    moved: arrays.moved[k],
    flows: () => flowsOf(k),
  }));
  // A node's shares of its window's nodes, and last of all the other tokens.
  const rowsOf = (shares) =>
    shares.length &&
    ((node) =>
      shares.subarray((node.window * size + node.index) * (size + 1)).subarray(0, size + 1));
  const graph = {
    layout,
    image: layout.grid && side.image && `data:image/jpeg;base64,${side.image}`,
    nodes,
    edges,
    nodesById: new Map(nodes.map((node) => [node.id, node])),
    inWindow: (window) => nodes.slice(window * size, (window + 1) * size),
    windows: arrays.nodes.shape[0],
    attention: rowsOf(arrays.attention),
    measure: rowsOf(arrays.measures) || rowsOf(arrays.attention),
    hasOwnMeasures: arrays.measures.length > 0,
  };
  return Object.assign(graph, peaksOf(graph));
}

// The most attended token of each window, and the largest entry of any map.
function peaksOf(graph) {
  let [sinks, mostAttention] = [new Set(), 0];
  for (let window = 0; graph.attention && window < graph.windows; window++) {
    const nodes = graph.inWindow(window);
    const received = new Float64Array(nodes.length);
    for (const row of nodes.map(graph.attention)) {
      received.forEach((_, k) => (received[k] += row[k]));
      mostAttention = Math.max(mostAttention, largest(row.subarray(0, -1)));
    }
    sinks.add(nodes[received.indexOf(largest(received))]?.id);
  }
  return { sinks, mostAttention };
}

// The isolates keep a right-to-left token from reordering what stands beside it.
const isolated = (text) => `\u2068${text}\u2069`;

function tokenName({ layout }, id, [open, close] = ["", ""]) {
  const position = layout.grid ? "" : ` (${id})`;
  return open + isolated(layout.texts[id]) + close + position;
}
