// One run's graph on one input, with its text above and its attention map beside it.

// The keys move among the tokens and edges of this graph.
function walkGraph(current) {
  const stepToken = (by) => () => {
    const { nodes } = current();
    const place = nodes.findIndex(({ id }) => id === chosenToken());
    return nodes.length
      ? {
          token: String(nodes[clamp(place < 0 ? 0 : place + by, 0, nodes.length - 1)].id),
          edge: "",
        }
      : {};
  };
  const stepEdge = (by) => () => edgeTable.step(by);
  return onKeys({
    ArrowLeft: stepToken(-1),
    ArrowRight: stepToken(1),
    ArrowUp: stepEdge(-1),
    ArrowDown: stepEdge(1),
    Escape: () => ({ token: "", edge: "" }),
  });
}

class GraphView {
  constructor(run) {
    const [left, right] = ["graph", "map"].map((name) => element("figure", { class: name }));
    const of = run && ` of ${run[0]}`;
    this.run = run;
    this.words = element("p", { class: "words", dir: "auto", tabindex: 0 });
    this.graphChart = new Chart(
      left,
      `the graph${of}`,
      walkGraph(() => this.graph),
    );
    this.mapChart = new Chart(right, `the attention map${of}`);
    // An edge that the reader chose stays marked, unlike the one that the page began with.
    this.graphChart.unmarked = () => (state.edge ? {} : { chosen: "" });
    this.mapChart.unmarked = () => (state.edge ? {} : { marked: [] });
    this.graphChart.frame.classList.add("scrolls");
    this.drawFor = whenChanged((...given) => this.draw(...given));
    const panels = element("div", { class: "panels" }, left, right);
    byId("graphs").append(
      element("div", {}, ...(run ? [element("h3", {}, run)] : []), this.words, panels),
    );
  }

  async show(graph, edge, shared) {
    const window = graph.nodesById.get(edge?.source ?? chosenToken())?.window ?? 0;
    this.graphChart.figure.classList.toggle("picture", Boolean(graph.image));
    this.mapChart.figure.hidden = !graph.attention;
    Object.assign(this, { graph, edge });
    const key = [
      shared.name,
      shared.range.domain,
      window,
      state.least,
      state.sink,
      this.graphChart.width,
      this.mapChart.width,
    ];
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
      click: ({ token, edge }) =>
        choose(
          edge ? { edge } : { token: token === chosenToken() ? "" : String(token ?? ""), edge: "" },
        ),
    };
    const title = `${this.run ? `${this.run[0]}: ` : ""}${shared.title}`;
    const spec = graphSpec(graph, nodes, this.graphChart.width, { ...shared, title });
    const part =
      nodes.length < graph.layout.n_tokens
        ? `${nodes.length} of the ${counted(graph.layout.n_tokens, "token")} are drawn.`
        : "";
    await this.graphChart.show(`graph-${name}`, spec, part, listeners);
    this.write(graph, graph.image ? [] : nodes, shared.range, listeners);
    if (!graph.attention) return;
    const which =
      graph.windows > 1
        ? ` This is window ${window} of ${graph.windows}, that of the chosen edge.`
        : "";
    const caption = `A row is one token's attention, from dark for none to yellow. The rows of the chosen edge are marked.${which}`;
    await this.mapChart.show(
      `attention-${name}`,
      mapSpec(graph, inWindow, this.mapChart.width, shared.mostAttention),
      caption,
    );
  }

  // The text as it reads, with each token's colour below it.
  write(graph, nodes, range, listeners) {
    this.spans = new Map();
    const words = nodes.flatMap(({ id, text, curvature }, k) => {
      const span = element(
        "span",
        {
          class: graph.layout.segments[id] === "answer" ? "answer" : undefined,
          style: `border-color:${colourOf(range, curvature)}`,
          ...Object.fromEntries(
            Object.entries(listeners).map(([type, listener]) => [
              `on${type}`,
              () => listener({ token: id }),
            ]),
          ),
        },
        text,
      );
      this.spans.set(id, span);
      return [k && id > nodes[k - 1].id + 1 ? " […] " : " ", span];
    });
    this.words.replaceChildren(...words);
    this.words.hidden = !nodes.length;
  }

  async point(token) {
    const pointed = token < 0 && this.graph.nodesById.has(chosenToken()) ? chosenToken() : token;
    const marked =
      token >= 0 ? [token] : this.edge ? [this.edge.source, this.edge.target] : [pointed];
    for (const [id, span] of this.spans) span.classList.toggle("lit", marked.includes(id));
    await this.graphChart.set({ pointed, chosen: this.edge?.id ?? "" });
    if (this.graph.attention) await this.mapChart.set({ marked });
  }

  // A long text scrolls sideways, to where the chosen edge ends.
  scrollTo(path) {
    const { frame } = this.graphChart;
    const [inner, outer] = [path?.getBoundingClientRect(), frame.getBoundingClientRect()];
    const isSeen = (x) => x >= outer.left && x <= outer.right;
    if (inner && !isSeen(inner.left) && !isSeen(inner.right))
      frame.scrollLeft += inner.right - outer.right + 60;
  }
}
