// One run's graph on one input, with its text above and its attention map beside it.
const LABEL_ROOM = 78;
const NARROWEST_TOKEN = 10.5;
const WIDEST_LINE = 7;

const touches = (edge, id) => edge.source === id || edge.target === id;
const chosenToken = () => (state.token ? Number(state.token) : -1);

function isVisible(graph, edge) {
  const isOfSink = graph.sinks.has(edge.source) || graph.sinks.has(edge.target);
  return !(edge.weight < state.least) && !(state.sink && isOfSink);
}

// Tokens in a row, with a gap where some are left out.
function alongALine(nodes, room) {
  let slot = -1;
  const slots = nodes.map((node, k) => (slot += k && node.id > nodes[k - 1].id + 1 ? 2 : 1));
  const step = clamp((room - 50) / (slot + 1), NARROWEST_TOKEN, 46);
  const width = step * (slot + 1);
  const height = clamp(width / 3.5, 90, 190);
  const places = new Map(nodes.map((node, k) => [node.id, { x: (slots[k] + 0.5) * step, y: height }]));
  const path = (a, b) => {
    const half = Math.abs(b.x - a.x) / 2;
    const rise = Math.min(1.4 * half + 6, (height - 6) * ((2 * half) / width) ** 0.55);
    return `M${Math.min(a.x, b.x)},${height}a${half},${rise} 0 0 1 ${2 * half},0`;
  };
  return { width, height, step, places, path };
}

// Patches where they are in the image, and the other tokens in a row below it.
function overAnImage({ layout, nodes }, room) {
  const [rows, across] = layout.grid;
  const step = room / Math.max(rows, across);
  const [width, imageHeight] = [step * across, step * rows];
  const others = nodes.filter(({ id }) => layout.cells[id] < 0);
  const height = imageHeight + (others.length ? 18 : 0);
  const placeOf = (node, cell) =>
    cell < 0
      ? { x: ((others.indexOf(node) + 0.5) * width) / others.length, y: height, isApart: true }
      : { x: ((cell % across) + 0.5) * step, y: (Math.floor(cell / across) + 0.5) * step };
  const places = new Map(nodes.map((node) => [node.id, placeOf(node, layout.cells[node.id])]));
  // A slight bend keeps the edges along one row of patches apart.
  const path = (a, b) => `M${a.x},${a.y}Q${(a.x + b.x) / 2 + (b.y - a.y) / 9},${(a.y + b.y) / 2 - (b.x - a.x) / 9} ${b.x},${b.y}`;
  return { width, height, imageHeight, step, places, path };
}

function imageMarks(graph, { width, imageHeight }, x = 0) {
  const box = { x: fixed(x), width: fixed(width), height: fixed(imageHeight) };
  return [
    mark("rect", null, { ...box, fill: fixed("#fff") }, PASSIVE),
    mark("image", null, { ...box, url: fixed(graph.image), aspect: fixed(false), opacity: fixed(0.45) }, { ...PASSIVE, name: "picture" }),
  ];
}

// The runs of tokens that share a segment, if there are several.
function segmentBands({ layout }, nodes, { places, step }) {
  const bands = [];
  for (const { id } of nodes) {
    const [name, { x }] = [layout.segments[id], places.get(id)];
    if (bands.at(-1)?.name !== name) bands.push({ name, from: x - step / 2 + 1 });
    bands.at(-1).to = x + step / 2 - 1;
  }
  const shade = (name, k) => (name === "answer" ? MARKED : ["#777", "#b5b5b5"][k % 2]);
  return bands.length > 1 ? bands.map((band, k) => ({ ...band, fill: shade(band.name, k) })) : [];
}

function graphSpec(graph, nodes, room, { range, strongest, title }) {
  const plan = graph.image ? overAnImage(graph, Math.min(room - 8, 512)) : alongALine(nodes, room);
  const { places, step, height } = plan;
  const widest = graph.image ? clamp(step / 4.5, 1.6, WIDEST_LINE) : Math.min(step / 2.5, WIDEST_LINE);
  const edges = graph.edges
    .filter((edge) => places.has(edge.source) && isVisible(graph, edge))
    .sort((a, b) => a.weight - b.weight)
    .map(({ id, source, target, weight, curvature }) => ({
      edge: id, source, target,
      path: plan.path(places.get(source), places.get(target)),
      width: weight === undefined ? 2.5 : 0.6 + ((widest - 0.6) * weight) / strongest,
      stroke: colourOf(range, curvature),
      tip: `${edgeName(graph, { source, target })}\ncurvature ${curvature.toFixed(3)}${weight ? `, attention ${weight}` : ""}`,
    }));
  const tokens = nodes.map(({ id, text, curvature }) => {
    const segment = graph.layout.segments[id];
    const tip = [tokenName(graph, id), !graph.image && segment, isKnown(curvature) && `curvature ${curvature.toFixed(3)}`];
    return { token: id, text, ...places.get(id), fill: colourOf(range, curvature), isAnswer: segment === "answer", tip: tip.filter(Boolean).join("\n") };
  });
  const labels = tokens.filter((token) => !graph.image || token.isApart);
  const gaps = graph.image ? [] : tokens.filter((token, k) => k && token.token > tokens[k - 1].token + 1);
  const angle = graph.image ? (labels.length > 5 ? -60 : 0) : step < 16 ? -90 : -50;
  const labelRoom = Math.min(LABEL_ROOM, 7 * largest(labels.map(({ text }) => text.length))) + 16;
  const isLit = "pointed < 0 || datum.source === pointed || datum.target === pointed";
  const line = { path: "datum.path", strokeCap: fixed("round") };
  const target = { tooltip: "datum.tip", cursor: fixed("pointer") };
  const weights = [0.1, 0.5, 0.95].map((share) => Number((share * strongest).toPrecision(1)));
  const widthLegend = { strokeWidth: "width", values: unique(weights), title: "Attention", orient: "bottom", direction: "horizontal", offset: 8, symbolType: "stroke", symbolStrokeColor: "#888", symbolSize: 200, format: "~g" };
  return {
    width: plan.width,
    height,
    title: { text: title, limit: Math.max(room - 10, plan.width) },
    signals: [{ name: "pointed", value: -1 }, { name: "chosen", value: "" }],
    data: [
      { name: "edges", values: edges },
      { name: "chosenEdge", source: "edges", transform: [{ type: "filter", expr: "datum.edge === chosen" }] },
      ...Object.entries({ tokens, labels, gaps }).map(([name, values]) => ({ name, values })),
      { name: "bands", values: graph.image ? [] : segmentBands(graph, nodes, plan) },
    ],
    scales: [colourScale(range), { name: "width", domain: [0, strongest || 1], range: [0.6, widest] }],
    legends: [colourLegend("Curvature κ", 130), ...(strongest > 0 ? [widthLegend] : [])],
    marks: [
      ...(graph.image ? imageMarks(graph, plan) : []),
      mark("path", "edges", { ...line, stroke: "datum.stroke", strokeWidth: "datum.width", opacity: `${isLit} ? 0.85 : 0.07` }, { ...PASSIVE, name: "edges_drawn" }),
      mark("path", "chosenEdge", { ...line, stroke: graph.image ? fixed("#000") : INK, strokeWidth: "datum.width + 4" }, { ...PASSIVE, name: "chosen_edge" }),
      mark("path", "chosenEdge", { ...line, stroke: "datum.stroke", strokeWidth: "max(datum.width, 1.5)" }, PASSIVE),
      // Wider than the lines, which would be hard to hit.
      mark("path", "edges", { ...line, ...target, stroke: fixed("#000"), strokeOpacity: fixed(0), strokeWidth: `${isLit} ? max(datum.width, 7) : 0` }),
      mark("text", "gaps", { x: `datum.x - ${step}`, y: "datum.y", text: fixed("…"), align: fixed("center") }, PASSIVE),
      mark("rect", "bands", { x: "datum.from", x2: "datum.to", y: fixed(height + labelRoom), height: fixed(4), fill: "datum.fill", tooltip: "datum.name" }, { name: "segments" }),
      mark("text", "bands", { x: "datum.from", y: fixed(height + labelRoom + 16), text: "datum.name", limit: "datum.name === 'answer' ? 0 : max(datum.to - datum.from, 1)", fontWeight: "datum.name === 'answer' ? 'bold' : 'normal'" }, PASSIVE),
      mark("text", "labels", { ...target, x: "datum.x", y: "datum.y + 9", text: "datum.text", angle: fixed(angle), align: fixed(angle ? "right" : "center"), baseline: fixed(angle ? "middle" : "top"), limit: fixed(LABEL_ROOM), fontSize: fixed(step < 13 && !graph.image ? 10 : 12), fontWeight: "datum.isAnswer || datum.token === pointed ? 'bold' : 'normal'" }, { name: "labels_drawn" }),
      mark("symbol", "tokens", { x: "datum.x", y: "datum.y", fill: "datum.fill", stroke: "datum.token === pointed ? '#ffc233' : '#333'", strokeWidth: "datum.token === pointed ? 2.5 : 0.5", size: `datum.token === pointed ? 130 : ${graph.image ? clamp(step ** 2 / 22, 4, 40) : Math.min(step, 12) ** 2 / 2}` }, { ...PASSIVE, name: "tokens_drawn" }),
      mark("symbol", "tokens", { ...target, x: "datum.x", y: "datum.y", fill: fixed("#000"), fillOpacity: fixed(0), size: fixed(Math.min(step * (graph.image ? 0.6 : 1), 20) ** 2) }, { name: "token_targets" }),
    ],
  };
}

function edgeName(graph, { source, target }) {
  return `${tokenName(graph, source)} ${data.directed ? "→" : "↔"} ${tokenName(graph, target)}`;
}

function mapSpec(graph, nodes, room) {
  const [count, rows] = [nodes.length, nodes.map(graph.attention)];
  const top = largest(rows.map((row) => largest(row.subarray(0, count)))) || 1;
  const palette = data.palettes.amount.map((hex) => [1, 3, 5].map((k) => parseInt(hex.slice(k, k + 2), 16)).concat(255));
  const pixels = new ImageData(count, count);
  rows.forEach((row, i) => {
    for (let j = 0; j < count; j++) pixels.data.set(palette[Math.round(Math.sqrt(row[j] / top) * (palette.length - 1))], 4 * (i * count + j));
  });
  const canvas = element("canvas", { width: count, height: count });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const side = Math.min(room - 100, 340);
  const every = Math.ceil(count / (side / 11));
  const axis = (scale, orient, title, more) => ({
    scale, orient, title, ...more,
    values: nodes.filter((_, k) => k % every === 0).map(({ id }) => id),
    domain: false, tickSize: 2, labelFontSize: 10, labelLimit: 58, labelOverlap: false,
    encode: { labels: { update: { text: { scale: "text", field: "value" } } } },
  });
  const band = (name, range) => ({ name, type: "band", domain: nodes.map(({ id }) => id), range });
  const spec = {
    width: side,
    height: side,
    signals: [{ name: "marked", value: [] }],
    data: [
      { name: "rows", values: nodes.map(({ id }) => ({ token: id })), transform: [{ type: "filter", expr: "indexof(marked, datum.token) >= 0" }] },
    ],
    scales: [
      band("x", "width"),
      band("y", "height"),
      { name: "text", type: "ordinal", domain: nodes.map(({ id }) => id), range: nodes.map(({ text }) => text) },
      colourScale({ palette: data.palettes.amount, domain: [0, top] }, "sqrt"),
    ],
    axes: [axis("x", "bottom", "attends to", { labelAngle: -90, labelAlign: "right", labelBaseline: "middle" }), axis("y", "left", "This token")],
    legends: [{ ...colourLegend("Attention", 140), titleOrient: "left" }],
    marks: [
      mark("image", null, { url: fixed(canvas.toDataURL()), width: "width", height: "height", smooth: fixed(false) }, { name: "map" }),
      mark("rect", "rows", { y: scaled("y", "token"), height: { scale: "y", band: 1 }, x: fixed(-3), x2: "width + 3", stroke: fixed("#ff5fd2"), strokeWidth: fixed(1) }, PASSIVE),
    ],
  };
  return spec;
}

// The keys move among the tokens and edges of this graph.
function walkGraph(current) {
  const stepToken = (by) => () => {
    const { nodes } = current();
    const place = nodes.findIndex(({ id }) => id === chosenToken());
    return nodes.length ? { token: String(nodes[clamp(place < 0 ? 0 : place + by, 0, nodes.length - 1)].id), edge: "" } : {};
  };
  const stepEdge = (by) => () => edgeTable.step(by);
  return onKeys({ ArrowLeft: stepToken(-1), ArrowRight: stepToken(1), ArrowUp: stepEdge(-1), ArrowDown: stepEdge(1), Escape: () => ({ token: "", edge: "" }) });
}

class GraphView {
  constructor(run) {
    const [left, right] = ["graph", "map"].map((name) => element("figure", { class: name }));
    const of = run && ` of ${run[0]}`;
    this.run = run;
    this.words = element("p", { class: "words", dir: "auto", tabindex: 0 });
    this.graphChart = new Chart(left, `the graph${of}`, walkGraph(() => this.graph));
    this.mapChart = new Chart(right, `the attention map${of}`);
    this.graphChart.frame.classList.add("scrolls");
    this.drawFor = whenChanged((...given) => this.draw(...given));
    const panels = element("div", { class: "panels" }, left, right);
    byId("graphs").append(element("div", {}, ...(run ? [element("h3", {}, run)] : []), this.words, panels));
  }

  async show(graph, edge, shared) {
    const window = graph.nodesById.get(edge?.source ?? chosenToken())?.window ?? 0;
    const wanted = graph.image ? 320 : Math.min(NARROWEST_TOKEN * graph.inWindow(0).length + 60, 1400);
    this.graphChart.figure.classList.toggle("picture", Boolean(graph.image));
    this.graphChart.figure.style.setProperty("--wanted", `${Math.max(wanted, 320)}px`);
    this.mapChart.figure.hidden = !graph.attention;
    Object.assign(this, { graph, edge });
    const key = [shared.name, shared.range.domain, window, state.least, state.sink, this.graphChart.width, this.mapChart.width];
    await this.drawFor(key, graph, window, shared);
    await this.point(-1);
    this.scrollTo(this.graphChart.frame.querySelector(".chosen_edge path"));
  }

  async draw(graph, window, shared) {
    const inWindow = graph.inWindow(window);
    const nodes = graph.image ? graph.nodes : inWindow;
    const name = `${this.run ? `${this.run[0]}-` : ""}${shared.name}`;
    const listeners = {
      pointerover: ({ token }) => this.point(token ?? -1),
      pointerout: () => this.point(-1),
      click: ({ token, edge }) => choose(edge ? { edge } : { token: token === chosenToken() ? "" : String(token ?? ""), edge: "" }),
    };
    const title = `${this.run ? `${this.run[0]}: ` : ""}${shared.title}`;
    const spec = graphSpec(graph, nodes, this.graphChart.width, { ...shared, title });
    const part = nodes.length < graph.layout.n_tokens ? `${nodes.length} of the ${counted(graph.layout.n_tokens, "token")} are drawn.` : "";
    await this.graphChart.show(`graph-${name}`, spec, part, listeners);
    this.write(graph, graph.image ? [] : nodes, shared.range, listeners);
    if (!graph.attention) return;
    const which = graph.windows > 1 ? ` This is window ${window} of ${graph.windows}, that of the chosen edge.` : "";
    const caption = `A row is one token's attention, from dark for none to yellow. The rows of the chosen edge are framed.${which}`;
    await this.mapChart.show(`attention-${name}`, mapSpec(graph, inWindow, this.mapChart.width), caption);
  }

  // The text as it reads, with each token's colour below it.
  write(graph, nodes, range, listeners) {
    this.spans = new Map();
    const words = nodes.flatMap(({ id, text, curvature }, k) => {
      const span = element("span", {
        class: graph.layout.segments[id] === "answer" ? "answer" : undefined,
        style: `border-color:${colourOf(range, curvature)}`,
        ...Object.fromEntries(Object.entries(listeners).map(([type, listener]) => [`on${type}`, () => listener({ token: id })])),
      }, text);
      this.spans.set(id, span);
      return [k && id > nodes[k - 1].id + 1 ? " […] " : " ", span];
    });
    this.words.replaceChildren(...words);
    this.words.hidden = !nodes.length;
  }

  async point(token) {
    const pointed = token < 0 && this.graph.nodesById.has(chosenToken()) ? chosenToken() : token;
    const marked = token >= 0 ? [token] : this.edge ? [this.edge.source, this.edge.target] : [pointed];
    for (const [id, span] of this.spans) span.classList.toggle("lit", marked.includes(id));
    await this.graphChart.set({ pointed, chosen: this.edge?.id ?? "" });
    if (this.graph.attention) await this.mapChart.set({ marked });
  }

  // A long text scrolls sideways, to where the chosen edge ends.
  scrollTo(path) {
    const { frame } = this.graphChart;
    const [inner, outer] = [path?.getBoundingClientRect(), frame.getBoundingClientRect()];
    const isSeen = (x) => x >= outer.left && x <= outer.right;
    if (inner && !isSeen(inner.left) && !isSeen(inner.right)) frame.scrollLeft += inner.right - outer.right + 60;
  }
}
