// Unpacks one head's graph on one input, which reporting/drawings.py has packed.
const NEWLINE_BYTE = 10;
const EMPTY_ARRAY_HEADER = [0, 0];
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
  allTokenCurvature: fromCurvatureCode,
};

// Returns the arrays by name. Each is flat, and has its `shape` as a property.
async function unpackArrays(base64) {
  const packed = new Blob([bytesOfBase64(base64)]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let position = bytes.indexOf(NEWLINE_BYTE) + 1;
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, position)));
  const arrays = Object.entries(ARRAY_DECODERS).map(([name, decode], k) => {
    const [bytesPerCode, ...shape] = header[k] ?? EMPTY_ARRAY_HEADER;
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

// Returns an image in shades of grey, over which the colours of curvature can be read.
async function inGrey(url) {
  const image = element("img", { src: url });
  await image.decode();
  const canvas = element("canvas", { width: image.width, height: image.height });
  Object.assign(canvas.getContext("2d"), { filter: "grayscale(1)" }).drawImage(image, 0, 0);
  return canvas.toDataURL("image/jpeg");
}

// Returns a layout whose arrays are indexed by the tokens' positions in the input. Those differ from
// the numbers of the graph's nodes if the special tokens were dropped.
function layoutByPosition(layout) {
  if (!layout.positions) return layout;
  const spread = (values) => {
    if (!values) return values;
    const byPosition = [];
    layout.positions.forEach((position, number) => (byPosition[position] = values[number]));
    return byPosition;
  };
  const { texts, segments, cells, ends } = layout;
  const arrays = { texts: spread(texts), segments: spread(segments), cells: spread(cells) };
  return { ...layout, ...arrays, ends: ends?.map(spread) };
}

// Tells whether an edge lies between the run's segments. Without a segment, every edge does.
function isInSegment({ ends }, source, target) {
  if (!ends) return true;
  const [mayStart, mayEnd] = ends;
  return Boolean((mayStart[source] && mayEnd[target]) || (mayStart[target] && mayEnd[source]));
}

// Returns one run's graph of a head on an input. `side` is that run's part of the example.
// A token's id is its position in the input. The graph's `tokens` are all of them, and its `nodes`
// are those whose rows of the attention map were kept.
async function unpackGraph(side, [layoutNumber, base64]) {
  const arrays = await unpackArrays(base64);
  const storedLayout = side.layouts[layoutNumber];
  const layout = layoutByPosition(storedLayout);
  const idOf = (number) => layout.positions?.[number] ?? number;
  const [windowCount, windowSize] = arrays.nodes.shape;
  const nodes = [...arrays.nodes].map((number, k) => ({
    id: idOf(number),
    window: Math.floor(k / windowSize),
    index: k % windowSize,
    text: storedLayout.texts[number],
    curvature: arrays.tokenCurvature[k],
  }));
  const nodesById = new Map(nodes.map((node) => [node.id, node]));
  const tokens = storedLayout.texts.map((text, number) => {
    const id = idOf(number);
    const token = { id, window: 0, text, curvature: NaN, ...nodesById.get(id) };
    return { ...token, curvature: arrays.allTokenCurvature[number] ?? token.curvature };
  });
  const [, flowsPerEdge] = arrays.mass.shape;
  const flowAt = (position) => ({
    giver: idOf(arrays.giver[position]),
    taker: idOf(arrays.taker[position]),
    mass: arrays.mass[position],
    distance: arrays.distance[position],
  });
  const flowsOf = (edgeNumber) =>
    Array.from({ length: flowsPerEdge }, (_, k) => flowAt(edgeNumber * flowsPerEdge + k)).filter(
      (flow) => flow.mass > 0,
    );
  const edges = [...arrays.source].map((number, k) => {
    const [source, target] = [idOf(number), idOf(arrays.target[k])];
    return {
      id: data.directed ? `${source}-${target}` : undirectedEdgeId(source, target),
      source,
      target,
      curvature: arrays.curvature[k],
      weight: arrays.weight[k],
      moved: arrays.moved[k],
      isInSegment: isInSegment(layout, source, target),
      flows: () => flowsOf(k),
    };
  });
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
    nodesById,
    tokens,
    tokensById: new Map(tokens.map((token) => [token.id, token])),
    isSolvedWhole: nodes.length === tokens.length || arrays.allTokenCurvature.length > 0,
    inWindow: (window) => nodes.slice(window * windowSize, (window + 1) * windowSize),
    windowCount,
    attention: rowReader(arrays.attention),
    measure: rowReader(arrays.measures) ?? rowReader(arrays.attention),
    hasSeparateMeasures: arrays.measures.length > 0,
  };
  const greyImage = graph.image && (await inGrey(graph.image));
  return Object.assign(graph, { greyImage }, attentionPeaks(graph));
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
