// One run's graph on one input, with its text above and its attention map beside it.

// Makes the keyboard listener that moves among the tokens and edges of the graph that is shown.
function walkGraph(getGraph, firstShown) {
  const stepToken = (offset) => {
    const { tokens } = getGraph();
    if (tokens.length === 0) return {};
    const position = tokens.findIndex(({ id }) => id === chosenToken());
    const nextPosition = position < 0 ? firstShown() : clamp(position + offset, 0, tokens.length - 1);
    return { token: String(tokens[nextPosition].id), edge: "" };
  };
  return onKeys({
    ArrowLeft: () => stepToken(-1),
    ArrowRight: () => stepToken(1),
    ArrowUp: () => edgeTable.step(-1),
    ArrowDown: () => edgeTable.step(1),
    Escape: () => ({ token: "", edge: "" }),
  });
}

// A click chooses an edge or a token. One on the chosen token, or on neither, clears the choice.
function chooseClicked({ token, edge }) {
  if (edge) choose({ edge });
  else choose({ token: token === chosenToken() ? "" : String(token ?? ""), edge: "" });
}

const moveStretchTo = (position, options) =>
  choose({ from: String(Math.max(position, 0)), token: "", edge: "" }, options);

// A text of more tokens than this gets the page's whole width, and its map comes last.
const MOST_TOKENS_BESIDE_A_MAP = 80;

class GraphView {
  // These are the consecutive tokens that are drawn. Of a short text or an image, they are all.
  stretch = [];

  // `run` is the run's name, or empty if the page has only one.
  constructor(run) {
    const overviewFigure = element("figure", { class: "overview" });
    const graphFigure = element("figure", { class: "graph" });
    const mapFigure = element("figure", { class: "map" });
    const ofRun = run ? ` of ${runLetter(run)}` : "";
    this.filePrefix = run ? `${runLetter(run)}-` : "";
    this.titlePrefix = run ? `${runLetter(run)}: ` : "";
    this.listeners = {
      pointerover: ({ token }) => this.pointAt(token ?? NO_TOKEN),
      pointerout: () => this.pointAt(NO_TOKEN),
      click: chooseClicked,
    };
    this.words = element("p", { class: "words", dir: "auto", tabindex: 0 });
    for (const [type, listener] of Object.entries(this.listeners)) {
      this.words.addEventListener(type, ({ target: { dataset } }) => {
        if (dataset.token) listener({ token: Number(dataset.token) });
      });
    }
    const firstShown = () => this.graph.tokens.findIndex(({ id }) => id === this.stretch[0].id);
    const onkeydown = walkGraph(() => this.graph, firstShown);
    this.overviewChart = new Chart(overviewFigure, `the overview${ofRun}`);
    this.graphChart = new Chart(graphFigure, `the graph${ofRun}`, onkeydown);
    this.mapChart = new Chart(mapFigure, `the attention map${ofRun}`);
    // A saved figure marks an edge that the reader chose, but not the one that the page began with.
    this.graphChart.signalsForSaving = () => (state.edge ? {} : { chosen: "" });
    this.mapChart.signalsForSaving = () => (state.edge ? {} : { marked: [] });
    this.updateText = whenChanged(this.writeText.bind(this));
    this.updateGraph = whenChanged(this.drawGraph.bind(this));
    this.updateMap = whenChanged(this.drawMap.bind(this));
    const headings = run ? [element("h3", {}, run)] : [];
    this.panels = element("div", { class: "panels" }, graphFigure, mapFigure);
    const parts = [...headings, this.words, overviewFigure, this.panels];
    byId("graphs").append(element("div", {}, ...parts));
  }

  // Lays the figures out for a graph, so that their widths are known.
  arrange(graph) {
    this.graphChart.figure.classList.toggle("picture", Boolean(graph.image));
    const isLong = !graph.image && graph.tokens.length > MOST_TOKENS_BESIDE_A_MAP;
    const placeOfMap = isLong ? byId("maps") : this.panels;
    if (this.mapChart.figure.parentNode !== placeOfMap) placeOfMap.append(this.mapChart.figure);
    this.mapChart.figure.hidden = !graph.attention;
    this.graph = graph;
  }

  // Returns the stretch that the reader has moved to, or null if that is not what decides it.
  movedStretch() {
    const { tokens, image, windowCount } = this.graph;
    if (!state.from || image || windowCount > 1) return null;
    return stretchFrom(tokens, Number(state.from), roomFor(tokens, this.graphChart.width).near);
  }

  async show(edge, sharedStyle) {
    const { graph } = this;
    const window = graph.nodesById.get(edge?.source ?? chosenToken())?.window ?? 0;
    const tokens = graph.image || graph.windowCount === 1 ? graph.tokens : graph.inWindow(window);
    const room = roomFor(tokens, graph.image ? Infinity : this.graphChart.width);
    this.edge = edge;
    this.stretch = chooseStretch(tokens, room.near, edge, this.stretch);
    this.isPartial = this.stretch.length < tokens.length;
    const distant = this.isPartial ? distantTokens(graph, this.stretch, edge) : [];
    const drawn = [...this.stretch, ...distant.slice(0, room.distant)].sort((a, b) => a.id - b.id);
    const key = [sharedStyle.fileName, sharedStyle.range.domain, window];
    await this.updateText(key, graph.image ? [] : tokens, sharedStyle.range);
    const filters = [state.least, state.sink, state.lines, state.outside];
    const graphKey = [key, filters, drawn.map(({ id }) => id), this.graphChart.width];
    await this.updateGraph(graphKey, tokens, drawn, distant.length, sharedStyle);
    if (graph.attention) await this.updateMap([key, this.mapChart.width], window, sharedStyle);
    await this.pointAt(NO_TOKEN);
    this.scrollText();
  }

  async drawGraph(tokens, drawn, distantCount, sharedStyle) {
    const { graph, stretch } = this;
    const fileName = this.filePrefix + sharedStyle.fileName;
    const title = this.titlePrefix + sharedStyle.title;
    const spec = graphSpec(graph, drawn, this.graphChart.width, { ...sharedStyle, title });
    const tokenCount = counted(graph.layout.n_tokens, "token");
    let caption = "";
    if (this.isPartial) {
      const drawnCount = drawn.length - stretch.length;
      const share = drawnCount < distantCount ? `${drawnCount} of the` : "the";
      const distant = `${share} ${counted(distantCount, "distant token")}`;
      caption =
        `These are tokens ${stretch[0].id} to ${stretch.at(-1).id} of the input's ${tokenCount}, ` +
        `with ${distant} that their edges lead to.`;
    } else if (drawn.length < graph.layout.n_tokens) {
      caption = `${drawn.length} of the ${tokenCount} are drawn.`;
    }
    await this.graphChart.show(`graph-${fileName}`, spec, caption, this.listeners);
    for (const [id, span] of this.spans) span.classList.toggle("apart", !isWithin(stretch, id));
    this.overviewChart.figure.hidden = !this.isPartial;
    if (!this.isPartial) return;
    const click = ({ position }) => {
      if (isKnown(position)) moveStretchTo(position - Math.floor(stretch.length / 2));
    };
    await this.overviewChart.show(
      `overview-${fileName}`,
      overviewSpec(graph, tokens, stretch, this.overviewChart.width, sharedStyle),
      "The whole input: the tokens' curvature as a strip, and the strongest long edges that avoid " +
        "the sink. The frame is the window that is drawn below. Click to move it.",
      { click },
    );
  }

  async drawMap(window, sharedStyle) {
    const { graph } = this;
    const nodes = graph.inWindow(window);
    let caption =
      `${this.titlePrefix}A row is one token's attention, from dark for none to yellow. ` +
      "The rows of the chosen edge are marked.";
    if (graph.windowCount > 1) {
      caption += ` This is window ${window} of ${graph.windowCount}, that of the chosen edge.`;
    } else if (nodes.length < graph.tokens.length) {
      caption += ` The map was kept for ${nodes.length} of the tokens.`;
    }
    await this.mapChart.show(
      `attention-${this.filePrefix}${sharedStyle.fileName}`,
      mapSpec(graph, nodes, this.mapChart.width, sharedStyle.mostAttention),
      caption,
    );
  }

  // Writes the tokens as running text, each underlined in its colour. One without a value is not.
  writeText(tokens, range) {
    this.spans = new Map();
    this.litSpans = [];
    const text = document.createDocumentFragment();
    tokens.forEach(({ id, text: word, curvature }, k) => {
      const attributes = {
        class: this.graph.layout.segments[id] === "answer" ? "answer" : undefined,
        style: isKnown(curvature) ? `border-color:${colourOf(range, curvature)}` : undefined,
        "data-token": id,
      };
      this.spans.set(id, element("span", attributes, word));
      text.append(followsGap(tokens, k) ? " […] " : " ", this.spans.get(id));
    });
    this.words.replaceChildren(text);
    this.words.hidden = tokens.length === 0;
  }

  // Highlights the token under the pointer. Without one, it highlights the chosen token and edge.
  async pointAt(token) {
    const isPointing = token !== NO_TOKEN;
    const pointed = !isPointing && this.graph.tokensById.has(chosenToken()) ? chosenToken() : token;
    const marked = !isPointing && this.edge ? [this.edge.source, this.edge.target] : [];
    marked.push(pointed);
    for (const span of this.litSpans) span.classList.remove("lit");
    this.litSpans = marked.map((id) => this.spans.get(id)).filter(Boolean);
    for (const span of this.litSpans) span.classList.add("lit");
    await this.graphChart.setSignals({ pointed, chosen: this.edge?.id ?? "" });
    if (this.graph.attention) await this.mapChart.setSignals({ marked });
  }

  // Scrolls the running text to the chosen token, or else to the middle of the stretch.
  scrollText() {
    const middle = this.stretch[Math.floor(this.stretch.length / 2)];
    const span = this.spans.get(chosenToken()) ?? this.spans.get(middle?.id);
    if (!span) return;
    const [spanBox, textBox] = [span, this.words].map((node) => node.getBoundingClientRect());
    if (spanBox.top < textBox.top || spanBox.bottom > textBox.bottom) {
      this.words.scrollTop += spanBox.top - textBox.top - textBox.height / 2 + spanBox.height / 2;
    }
  }
}
