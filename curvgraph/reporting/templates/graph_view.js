// One run's graph on one input, with its text above and its attention map beside it.

// Makes the keyboard listener that moves among the tokens and edges of the graph that is shown.
function walkGraph(getGraph) {
  const stepToken = (offset) => {
    const { nodes } = getGraph();
    if (nodes.length === 0) return {};
    const position = nodes.findIndex(({ id }) => id === chosenToken());
    const nextPosition = position < 0 ? 0 : clamp(position + offset, 0, nodes.length - 1);
    return { token: String(nodes[nextPosition].id), edge: "" };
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

class GraphView {
  // `run` is the run's name, or empty if the page has only one.
  constructor(run) {
    const graphFigure = element("figure", { class: "graph" });
    const mapFigure = element("figure", { class: "map" });
    const ofRun = run ? ` of ${runLetter(run)}` : "";
    this.filePrefix = run ? `${runLetter(run)}-` : "";
    this.titlePrefix = run ? `${runLetter(run)}: ` : "";
    this.words = element("p", { class: "words", dir: "auto", tabindex: 0 });
    const onkeydown = walkGraph(() => this.graph);
    this.graphChart = new Chart(graphFigure, `the graph${ofRun}`, onkeydown);
    this.mapChart = new Chart(mapFigure, `the attention map${ofRun}`);
    // A saved figure marks an edge that the reader chose, but not the one that the page began with.
    this.graphChart.signalsForSaving = () => (state.edge ? {} : { chosen: "" });
    this.mapChart.signalsForSaving = () => (state.edge ? {} : { marked: [] });
    this.graphChart.frame.classList.add("scrolls");
    this.drawIfChanged = whenChanged(this.draw.bind(this));
    const headings = run ? [element("h3", {}, run)] : [];
    const panels = element("div", { class: "panels" }, graphFigure, mapFigure);
    byId("graphs").append(element("div", {}, ...headings, this.words, panels));
  }

  async show(graph, edge, sharedStyle) {
    const window = graph.nodesById.get(edge?.source ?? chosenToken())?.window ?? 0;
    this.graphChart.figure.classList.toggle("picture", Boolean(graph.image));
    this.mapChart.figure.hidden = !graph.attention;
    this.graph = graph;
    this.edge = edge;
    const key = [
      sharedStyle.fileName,
      sharedStyle.range.domain,
      window,
      state.least,
      state.sink,
      this.graphChart.width,
      this.mapChart.width,
    ];
    await this.drawIfChanged(key, graph, window, sharedStyle);
    await this.pointAt(NO_TOKEN);
    this.scrollTo(this.graphChart.frame.querySelector(".chosen_edge path"));
  }

  async draw(graph, window, sharedStyle) {
    const windowNodes = graph.inWindow(window);
    const nodes = graph.image ? graph.nodes : windowNodes;
    const fileName = this.filePrefix + sharedStyle.fileName;
    const listeners = {
      pointerover: ({ token }) => this.pointAt(token ?? NO_TOKEN),
      pointerout: () => this.pointAt(NO_TOKEN),
      click: chooseClicked,
    };
    const title = this.titlePrefix + sharedStyle.title;
    const spec = graphSpec(graph, nodes, this.graphChart.width, { ...sharedStyle, title });
    const graphCaption =
      nodes.length < graph.layout.n_tokens
        ? `${nodes.length} of the ${counted(graph.layout.n_tokens, "token")} are drawn.`
        : "";
    await this.graphChart.show(`graph-${fileName}`, spec, graphCaption, listeners);
    this.writeText(graph, graph.image ? [] : nodes, sharedStyle.range, listeners);
    if (!graph.attention) return;
    let mapCaption =
      "A row is one token's attention, from dark for none to yellow. " +
      "The rows of the chosen edge are marked.";
    if (graph.windowCount > 1) {
      mapCaption += ` This is window ${window} of ${graph.windowCount}, that of the chosen edge.`;
    }
    await this.mapChart.show(
      `attention-${fileName}`,
      mapSpec(graph, windowNodes, this.mapChart.width, sharedStyle.mostAttention),
      mapCaption,
    );
  }

  // Writes the tokens as running text, each underlined in its colour.
  writeText(graph, nodes, range, listeners) {
    this.spans = new Map();
    const words = nodes.flatMap(({ id, text, curvature }, k) => {
      const attributes = {
        class: graph.layout.segments[id] === "answer" ? "answer" : undefined,
        style: `border-color:${colourOf(range, curvature)}`,
      };
      for (const [type, listener] of Object.entries(listeners)) {
        attributes[`on${type}`] = () => listener({ token: id });
      }
      const span = element("span", attributes, text);
      this.spans.set(id, span);
      return [followsGap(nodes, k) ? " […] " : " ", span];
    });
    this.words.replaceChildren(...words);
    this.words.hidden = nodes.length === 0;
  }

  // Highlights the token under the pointer. Without one, it highlights the chosen token and edge.
  async pointAt(token) {
    const isPointing = token !== NO_TOKEN;
    const pointed = !isPointing && this.graph.nodesById.has(chosenToken()) ? chosenToken() : token;
    const marked = !isPointing && this.edge ? [this.edge.source, this.edge.target] : [pointed];
    for (const [id, span] of this.spans) span.classList.toggle("lit", marked.includes(id));
    await this.graphChart.setSignals({ pointed, chosen: this.edge?.id ?? "" });
    if (this.graph.attention) await this.mapChart.setSignals({ marked });
  }

  // A long text scrolls sideways, to where the chosen edge ends.
  scrollTo(path) {
    const { frame } = this.graphChart;
    const pathBox = path?.getBoundingClientRect();
    const frameBox = frame.getBoundingClientRect();
    const isInView = (x) => x >= frameBox.left && x <= frameBox.right;
    if (pathBox && !isInView(pathBox.left) && !isInView(pathBox.right)) {
      frame.scrollLeft += pathBox.right - frameBox.right + 60;
    }
  }
}
