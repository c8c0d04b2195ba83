// Unpacks one head's graph on one input, which reporting/drawings.py has packed.
const NEWLINE_BYTE = 10;
const fromInteger = (code) => code;
const fromPercent = (code) => code / 100;
const fromCurvatureCode = (code) => (code === 0 ? NaN : (1001 - code) / 1000);
const fromSquareRoot = (code) => (code / 32) ** 2;

function fromThreeDigits(code) {
  if (code === 0) return 0;
  const digits = (code % 900) + 100;
  const exponent = Math.floor(code / 900) - 40;
  return Number(`${digits}e${exponent}`);
}

// The arrays are listed in the order in which they are packed.
const ARRAY_DECODERS = {
  nodes: fromInteger,
  tokenCurvature: fromCurvatureCode,
  attention: fromSquareRoot,
  measures: fromSquareRoot,
  source: fromInteger,
  target: fromInteger,
  curvature: fromCurvatureCode,
  weight: fromThreeDigits,
  moved: fromPercent,
  giver: fromInteger,
  taker: fromInteger,
  mass: fromThreeDigits,
  distance: fromThreeDigits,
};

// Returns the arrays by name. Each is flat, and has its `shape` as a property.
async function unpackArrays(base64) {
  const packed = new Blob([bytesOfBase64(base64)]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let position = bytes.indexOf(NEWLINE_BYTE) + 1;
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, position)));
  const arrays = Object.entries(ARRAY_DECODERS).map(([name, decode], k) => {
    const [bytesPerCode, ...shape] = header[k];
    const codes = new Float64Array(shape.reduce((size, length) => size * length));
    // A plane holds one byte of every code, and the lowest bytes come first.
    for (let plane = 0; plane < bytesPerCode; plane++) {
      const unit = 256 ** plane;
      for (let i = 0; i < codes.length; i++) codes[i] += unit * bytes[position++];
    }
    return [name, Object.assign(codes.map(decode), { shape })];
  });
  return Object.fromEntries(arrays);
}

const undirectedEdgeId = (a, b) => `${Math.min(a, b)}-${Math.max(a, b)}`;

// Returns one run's graph of a head on an input. `side` is that run's part of the example.
// A token's id is its number in the graph's `layout`.
async function unpackGraph(side, [layoutNumber, base64]) {
  const arrays = await unpackArrays(base64);
  const layout = side.layouts[layoutNumber];
  const [windowCount, windowSize] = arrays.nodes.shape;
  const nodes = [...arrays.nodes].map((id, position) => ({
    id,
    window: Math.floor(position / windowSize),
    index: position % windowSize,
    text: layout.texts[id],
    curvature: arrays.tokenCurvature[position],
  }));
  const [, flowsPerEdge] = arrays.mass.shape;
  const flowAt = (position) => ({
    giver: arrays.giver[position],
    taker: arrays.taker[position],
    mass: arrays.mass[position],
    distance: arrays.distance[position],
  });
  const flowsOf = (edgeNumber) =>
    Array.from({ length: flowsPerEdge }, (_, k) => flowAt(edgeNumber * flowsPerEdge + k)).filter(
      (flow) => flow.mass > 0,
    );
  const edges = [...arrays.source].map((source, k) => ({
    id: data.directed
      ? `${source}-${arrays.target[k]}`
      : undirectedEdgeId(source, arrays.target[k]),
    source,
    target: arrays.target[k],
    curvature: arrays.curvature[k],
    weight: arrays.weight[k],
    moved: arrays.moved[k],
    flows: () => flowsOf(k),
  }));
  // Makes a function from a node to its row of `shares`, unless the run did not keep that array.
  // A row has a share for each node of the window, and a last one for all the tokens not drawn.
  const rowReader = (shares) => {
    if (shares.length === 0) return null;
    const rowLength = windowSize + 1;
    return (node) => {
      const start = (node.window * windowSize + node.index) * rowLength;
      return shares.subarray(start, start + rowLength);
    };
  };
  const graph = {
    layout,
    image: layout.grid && side.image ? `data:image/jpeg;base64,${side.image}` : null,
    nodes,
    edges,
    nodesById: new Map(nodes.map((node) => [node.id, node])),
    inWindow: (window) => nodes.slice(window * windowSize, (window + 1) * windowSize),
    windowCount,
    attention: rowReader(arrays.attention),
    measure: rowReader(arrays.measures) ?? rowReader(arrays.attention),
    hasSeparateMeasures: arrays.measures.length > 0,
  };
  return Object.assign(graph, attentionPeaks(graph));
}

// Returns the most attended token of each window, and the largest entry of any window's map.
function attentionPeaks(graph) {
  const sinks = new Set();
  let mostAttention = 0;
  if (!graph.attention) return { sinks, mostAttention };
  for (let window = 0; window < graph.windowCount; window++) {
    const nodes = graph.inWindow(window);
    const received = new Float64Array(nodes.length);
    for (const row of nodes.map(graph.attention)) {
      for (let k = 0; k < received.length; k++) received[k] += row[k];
      mostAttention = Math.max(mostAttention, largest(row.subarray(0, -1)));
    }
    sinks.add(nodes[received.indexOf(largest(received))]?.id);
  }
  return { sinks, mostAttention };
}

// Unicode's isolate marks keep a right-to-left token from reordering the text beside it.
const isolated = (text) => `\u2068${text}\u2069`;

function tokenName({ layout }, id, { isQuoted = false } = {}) {
  const text = isolated(layout.texts[id]);
  const position = layout.grid ? "" : ` (${id})`;
  return isQuoted ? `“${text}”${position}` : text + position;
}
