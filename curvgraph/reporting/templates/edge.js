// Why the chosen edge has its curvature: its two tokens' attention, and the transport between them.
const TOKENS_COMPARED = 9;
const END_COLOURS = ["#1b9e77", "#9a6fd0"];
const about = (share) => `about ${Number((100 * share).toPrecision(2))}%`;

function sharesOf(graph, end) {
  const node = graph.nodesById.get(end);
  const row = graph.measure(node);
  return new Map(graph.inWindow(node.window).map(({ id, index }) => [id, row[index]]));
}

const flowTip = (graph, { giver, taker, mass }) =>
  `${tokenName(graph, giver)} → ${tokenName(graph, taker)}\nmass ${asKept(mass)}`;
const flowWidth = (flows, flow) => 1 + (7 * flow.mass) / largest(flows.map(({ mass }) => mass));

// Bars to the left and the right, with the flows from one side to the other between them.
function barsSpec(graph, edge, flows, room) {
  const ends = [edge.source, edge.target];
  const shares = ends.map((end) => sharesOf(graph, end));
  const size = (id) => Math.max(...shares.map((own) => own.get(id)));
  const heaviest = [...shares[0].keys()]
    .filter(size)
    .sort((a, b) => size(b) - size(a))
    .slice(0, TOKENS_COMPARED);
  const ids = unique([...heaviest, ...flows.flatMap(({ giver, taker }) => [giver, taker])]).sort(
    (a, b) => a - b,
  );
  const [width, step] = [Math.min(room - 24, 540), 16];
  const [bar, label] = [width * 0.2, width * 0.19];
  const rows = shares.flatMap((own, side) => {
    const node = graph.nodesById.get(ends[side]);
    const left = [...own]
      .filter(([id]) => !ids.includes(id))
      .reduce((sum, [, share]) => sum + share, graph.measure(node).at(-1));
    const listed = ids.map((id) => ({
      text: graph.layout.texts[id],
      name: tokenName(graph, id),
      share: own.get(id),
    }));
    return [...listed, { text: "all others", name: "all others", share: left }].map((row, k) => ({
      ...row,
      side,
      y: k * step,
      fill: END_COLOURS[side],
      text: row.share === undefined ? `${isolated(row.text)} ?` : row.text,
      share: row.share ?? 0,
      tip: `${row.name}\n${row.share === undefined ? "It is not among the drawn tokens, so its share counts with all others." : about(row.share)}`,
    }));
  });
  const [from, to] = [bar + label + 4, width - bar - label - 4];
  const curves = flows.map((flow) => {
    const [start, end] = [flow.giver, flow.taker].map((id) => (ids.indexOf(id) + 0.5) * step);
    const middle = (from + to) / 2;
    return {
      path: `M${from},${start}C${middle},${start} ${middle},${end} ${to - 5},${end}`,
      end,
      width: flowWidth(flows, flow),
      tip: flowTip(graph, flow),
    };
  });
  const top = largest(rows.map(({ share }) => share)) || 1;
  const headings = ends.map((end, side) => ({ text: tokenName(graph, end), side }));
  const at = (share) => `scale(datum.side ? 'right' : 'left', ${share})`;
  return {
    width,
    height: step * (ids.length + 1),
    data: datasets({ rows, curves, headings }),
    scales: [
      { name: "left", domain: [0, top], range: [bar, 0] },
      { name: "right", domain: [0, top], range: [width - bar, width] },
    ],
    axes: ["left", "right"].map((scale) => ({
      scale,
      orient: "bottom",
      format: "%",
      tickCount: 2,
      title: graph.hasOwnMeasures ? "Mass" : "Attention",
    })),
    marks: [
      mark("text", "headings", {
        x: "datum.side ? width : 0",
        y: fixed(-8),
        text: "datum.text",
        align: "datum.side ? 'right' : 'left'",
        fontWeight: fixed("bold"),
        fontSize: fixed(12),
        limit: fixed(width / 2),
      }),
      mark(
        "rect",
        "rows",
        {
          x: at(0),
          x2: at("datum.share"),
          y: "datum.y + 2",
          height: fixed(step - 4),
          fill: "datum.fill",
          tooltip: "datum.tip",
        },
        { name: "shares" },
      ),
      mark("text", "rows", {
        x: `datum.side ? ${to + 4} : ${from - 4}`,
        y: `datum.y + ${step / 2}`,
        text: "datum.text",
        align: "datum.side ? 'left' : 'right'",
        baseline: fixed("middle"),
        limit: fixed(label - 4),
        tooltip: "datum.tip",
      }),
      mark(
        "path",
        "curves",
        {
          path: "datum.path",
          stroke: fixed(MARKED),
          strokeWidth: "datum.width",
          opacity: fixed(0.8),
          tooltip: "datum.tip",
        },
        { name: "flows" },
      ),
      mark(
        "symbol",
        "curves",
        {
          x: fixed(to - 4),
          y: "datum.end",
          shape: fixed("triangle-right"),
          size: "pow(datum.width + 6, 2)",
          fill: fixed(MARKED),
        },
        PASSIVE,
      ),
    ],
  };
}

// The image twice, under each token's attention, with the flows as arrows on both.
function overlaysSpec(graph, edge, flows, room) {
  const plan = overAnImage(graph, (Math.min(room, 560) - 20) / 2);
  const ends = [edge.source, edge.target];
  const shares = ends.map((end) => sharesOf(graph, end));
  const offsets = [0, plan.width + 12];
  const placed = (id, side) => ({
    ...plan.places.get(id),
    x: plan.places.get(id).x + offsets[side],
  });
  const patches = shares.flatMap((own, side) =>
    [...own].map(([id, share]) => ({
      ...placed(id, side),
      share,
      text: graph.layout.texts[id],
      tip: `${tokenName(graph, id)}\n${about(share)}`,
    })),
  );
  // A class token often takes most, and would leave the patches no colours. So it gets a number.
  const apart = patches
    .filter(({ isApart }) => isApart)
    .map((own) => ({ ...own, text: [own.text, `≈${Math.round(100 * own.share)}%`] }));
  const inside = patches.filter(({ isApart }) => !isApart);
  const top = largest(inside.map(({ share }) => share)) || 1;
  const arrows = offsets.flatMap((_, side) =>
    flows.map((flow) => {
      const [from, to] = [placed(flow.giver, side), placed(flow.taker, side)];
      const angle = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
      return {
        from,
        to,
        angle,
        width: flowWidth(flows, flow) / 2 + 0.8,
        tip: flowTip(graph, flow),
      };
    }),
  );
  const own = ends.map((end, side) => ({
    ...placed(end, side),
    left: offsets[side],
    text: tokenName(graph, end),
  }));
  const side = `datum.isApart ? 14 : ${plan.step}`;
  const cell = { xc: "datum.x", yc: "datum.y", width: side, height: side };
  return {
    width: offsets[1] + plan.width,
    height: plan.height,
    data: datasets({ inside, arrows, own, apart }),
    scales: [colourScale({ palette: data.palettes.amount, domain: [0, top] }, "sqrt")],
    legends: [
      {
        ...colourLegend(graph.hasOwnMeasures ? "Mass" : "Attention", 140, apart.length ? 40 : 8),
        titleOrient: "left",
      },
    ],
    marks: [
      ...offsets.map((x) =>
        mark(
          "image",
          null,
          {
            x: fixed(x),
            width: fixed(plan.width),
            height: fixed(plan.imageHeight),
            url: fixed(graph.image),
            aspect: fixed(false),
          },
          PASSIVE,
        ),
      ),
      mark(
        "rect",
        "inside",
        { ...cell, fill: scaled("colour", "share"), opacity: fixed(0.8), tooltip: "datum.tip" },
        { name: "shares" },
      ),
      mark(
        "text",
        "apart",
        {
          x: "datum.x",
          y: "datum.y + 19",
          text: "datum.text",
          align: fixed("center"),
          fontSize: fixed(10),
          limit: fixed((2 * plan.width) / (apart.length || 1)),
        },
        PASSIVE,
      ),
      mark("text", "own", {
        x: "datum.left",
        y: fixed(-6),
        text: "datum.text",
        fontWeight: fixed("bold"),
        fontSize: fixed(12),
      }),
      mark("rect", "own", { ...cell, stroke: fixed("#ff5fd2"), strokeWidth: fixed(2) }, PASSIVE),
      mark(
        "rule",
        "arrows",
        {
          x: "datum.from.x",
          y: "datum.from.y",
          x2: "datum.to.x",
          y2: "datum.to.y",
          stroke: fixed("#ff9d1c"),
          strokeWidth: "datum.width",
          tooltip: "datum.tip",
        },
        { name: "flows" },
      ),
      mark(
        "symbol",
        "arrows",
        {
          x: "datum.to.x",
          y: "datum.to.y",
          angle: "datum.angle",
          shape: fixed("triangle-right"),
          size: "pow(datum.width + 7, 2)",
          fill: fixed("#ff9d1c"),
          stroke: fixed("#000"),
          strokeWidth: fixed(0.5),
        },
        PASSIVE,
      ),
    ],
  };
}

function reasonInWords(graph, edge) {
  const [first, second] = [edge.source, edge.target].map((id) => tokenName(graph, id, "“”"));
  const [curvature, cost] = [edge.curvature, 1 - edge.curvature].map((value) => value.toFixed(3));
  if (edge.moved === undefined)
    return `The edge between ${first} and ${second} has κ = ${curvature}. Its transport was not kept.`;
  const what = graph.hasOwnMeasures ? "mass" : "attention";
  return (
    `To turn the ${what} of ${first} into that of ${second}, ${Math.round(100 * edge.moved)}% of it must move. ` +
    `The cheapest way costs ${cost} times the distance between the two, so κ = 1 − ${cost} = ${curvature}.`
  );
}

function flowTable(graph, edge, flows, name) {
  const cost = (flow) => flow.mass * flow.distance;
  const rest = Math.max(
    flows.reduce((left, flow) => left - cost(flow), 1 - edge.curvature),
    0,
  );
  const ends = (name, text) => [
    {
      name,
      label: text,
      value: (flow) => flow[name],
      text: (flow) => tokenName(graph, flow[name]),
    },
    { name: `${name}_token`, value: (flow) => graph.layout.texts[flow[name]], unlisted: true },
  ];
  const number = (name, label, value) => ({
    name,
    label,
    value,
    text: (flow) => asKept(value(flow)),
  });
  const flowColumns = [
    ...ends("giver", "From"),
    ...ends("taker", "To"),
    number("mass", "Mass", (flow) => flow.mass),
    number("distance", "Distance", (flow) => flow.distance),
    {
      name: "cost",
      label: "Cost",
      value: (flow) => Number(cost(flow).toPrecision(2)),
      text: (flow) => cost(flow).toPrecision(2),
    },
  ];
  const listed = flowColumns.filter((column) => !column.unlisted);
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = element(
    "table",
    { "aria-label": "The costliest flows" },
    line(
      "th",
      listed.map(({ label }) => label),
    ),
    ...flows.map((flow) =>
      line(
        "td",
        listed.map((column) => cellText(column, flow)),
      ),
    ),
    element(
      "tr",
      {},
      element("td", { colspan: 4 }, "All other flows"),
      element("td", {}, `≈${rest.toFixed(rest < 2 ? 2 : 1)}`),
    ),
  );
  const caption =
    "The costliest flows of one cheapest plan, which the orange arrows show, wider for more mass. " +
    "Distance is in multiples of that between the edge's tokens, and cost is mass times distance.";
  return [
    element("div", { class: "scrolls", tabindex: 0 }, table),
    element(
      "div",
      { class: "saving" },
      "Save as",
      tableButton("the flows", () => [`flows-${name}`, csvRows(flowColumns, flows)]),
    ),
    element("p", { class: "caption" }, caption),
  ];
}

class EdgeView {
  constructor(run) {
    const figure = element("figure");
    this.run = run;
    this.chart = new Chart(figure, `the two tokens' attention${run && ` in ${run[0]}`}`);
    this.words = element("p", { "aria-live": "polite" });
    this.flows = element("div", { class: "flows" });
    const title = element("h3", {}, `Why the edge has its curvature${run && ` in ${run[0]}`}`);
    const panels = element("div", { class: "panels" }, figure, this.flows);
    byId("reasons").append(element("div", { class: "reason" }, title, this.words, panels));
  }

  // `chosen` may be an edge of the other run alone. Then this run has only its tokens' attention.
  async show(graph, chosen, shared) {
    const edge = graph.edges.find(({ id }) => id === chosen?.id);
    const hasEnds = chosen && [chosen.source, chosen.target].every((id) => graph.nodesById.has(id));
    const flows = edge?.moved === undefined ? [] : edge.flows();
    const name = `${this.run ? `${this.run[0]}-` : ""}${shared.name}-edge-${chosen?.id}`;
    const otherwise = chosen
      ? "This run did not draw that edge, so its curvature here is not known."
      : "No edge is shown.";
    this.words.textContent = edge ? reasonInWords(graph, edge) : otherwise;
    this.flows.replaceChildren(...(flows.length ? flowTable(graph, edge, flows, name) : []));
    this.chart.figure.hidden = !(hasEnds && graph.measure);
    if (this.chart.figure.hidden) return;
    const spec = (graph.image ? overlaysSpec : barsSpec)(
      graph,
      edge ?? chosen,
      flows,
      this.chart.width,
    );
    const caption = graph.image
      ? "Where each of the two framed tokens attends, from dark for not at all to yellow."
      : "";
    await this.chart.show(name, spec, caption);
  }
}
