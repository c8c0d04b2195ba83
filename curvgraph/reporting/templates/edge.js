// Explains the chosen edge's curvature by its two tokens' attention and the transport between them.
const TOKENS_COMPARED = 9;
const END_COLOURS = ["#1b9e77", "#9a6fd0"];
const roughPercent = (share) => `about ${Number((100 * share).toPrecision(2))}%`;

// Returns a token's measure, as a map from each drawn token's id to its share.
function sharesOf(graph, tokenId) {
  const node = graph.nodesById.get(tokenId);
  const row = graph.measure(node);
  return new Map(graph.inWindow(node.window).map(({ id, index }) => [id, row[index]]));
}

const flowTooltip = (graph, { giver, taker, mass }) =>
  `${tokenName(graph, giver)} → ${tokenName(graph, taker)}\nmass ${formatThreeDigits(mass)}`;
const flowWidth = (flows, flow) => 1 + (7 * flow.mass) / largest(flows.map(({ mass }) => mass));

// Returns the ids of the tokens that get a bar: the heaviest ones, and those of the flows.
function comparedTokens(sharesOfEnds, flows) {
  const [sourceShares] = sharesOfEnds;
  const largerShare = (id) => Math.max(...sharesOfEnds.map((shares) => shares.get(id)));
  const heaviest = [...sourceShares.keys()]
    .filter((id) => largerShare(id) > 0)
    .sort((a, b) => largerShare(b) - largerShare(a))
    .slice(0, TOKENS_COMPARED);
  const flowEnds = flows.flatMap(({ giver, taker }) => [giver, taker]);
  return unique([...heaviest, ...flowEnds]).sort((a, b) => a - b);
}

// Returns the bars of one end of the edge: one for each of the `ids`, and one for all others.
function barsOfEnd(graph, end, shares, ids) {
  const bar = (text, name, share) => {
    if (share !== undefined) return { text, name, share, tip: `${name}\n${roughPercent(share)}` };
    const reason = "It is not among the drawn tokens, so its share counts with all others.";
    return { text: `${isolated(text)} ?`, name, share: 0, tip: `${name}\n${reason}` };
  };
  const shareNotDrawn = graph.measure(graph.nodesById.get(end)).at(-1);
  const shareOfOthers = [...shares]
    .filter(([id]) => !ids.includes(id))
    .reduce((sum, [, share]) => sum + share, shareNotDrawn);
  return [
    ...ids.map((id) => bar(graph.layout.texts[id], tokenName(graph, id), shares.get(id))),
    bar("all others", "all others", shareOfOthers),
  ];
}

// The source's bars are on the left (side 0) and the target's on the right, with the flows between.
function barsSpec(graph, edge, flows, availableWidth) {
  const ends = [edge.source, edge.target];
  const sharesOfEnds = ends.map((end) => sharesOf(graph, end));
  const ids = comparedTokens(sharesOfEnds, flows);
  const width = Math.min(availableWidth - 24, 540);
  const rowHeight = 16;
  const barWidth = width * 0.2;
  const labelWidth = width * 0.19;
  const rows = ends.flatMap((end, side) =>
    barsOfEnd(graph, end, sharesOfEnds[side], ids).map((bar, k) => ({
      ...bar,
      side,
      y: k * rowHeight,
      fill: END_COLOURS[side],
    })),
  );
  const flowsLeft = barWidth + labelWidth + 4;
  const flowsRight = width - barWidth - labelWidth - 4;
  const middleOfRow = (id) => (ids.indexOf(id) + 0.5) * rowHeight;
  const curves = flows.map((flow) => {
    const startY = middleOfRow(flow.giver);
    const endY = middleOfRow(flow.taker);
    const middleX = (flowsLeft + flowsRight) / 2;
    return {
      path: `M${flowsLeft},${startY}C${middleX},${startY} ${middleX},${endY} ${flowsRight - 5},${endY}`,
      endY,
      width: flowWidth(flows, flow),
      tip: flowTooltip(graph, flow),
    };
  });
  const largestShare = largest(rows.map(({ share }) => share)) || 1;
  const headings = ends.map((end, side) => ({ text: tokenName(graph, end), side }));
  const xOfShare = (share) => `scale(datum.side ? 'right' : 'left', ${share})`;
  return {
    width,
    height: rowHeight * (ids.length + 1),
    data: datasets({ rows, curves, headings }),
    scales: [
      { name: "left", domain: [0, largestShare], range: [barWidth, 0] },
      { name: "right", domain: [0, largestShare], range: [width - barWidth, width] },
    ],
    axes: ["left", "right"].map((scale) => ({
      scale,
      orient: "bottom",
      format: "%",
      tickCount: 2,
      title: graph.hasSeparateMeasures ? "Mass" : "Attention",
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
          x: xOfShare(0),
          x2: xOfShare("datum.share"),
          y: "datum.y + 2",
          height: fixed(rowHeight - 4),
          fill: "datum.fill",
          tooltip: "datum.tip",
        },
        { name: "shares" },
      ),
      mark("text", "rows", {
        x: `datum.side ? ${flowsRight + 4} : ${flowsLeft - 4}`,
        y: `datum.y + ${rowHeight / 2}`,
        text: "datum.text",
        align: "datum.side ? 'left' : 'right'",
        baseline: fixed("middle"),
        limit: fixed(labelWidth - 4),
        tooltip: "datum.tip",
      }),
      mark(
        "path",
        "curves",
        {
          path: "datum.path",
          stroke: fixed(HIGHLIGHT_COLOUR),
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
          x: fixed(flowsRight - 4),
          y: "datum.endY",
          shape: fixed("triangle-right"),
          size: "pow(datum.width + 6, 2)",
          fill: fixed(HIGHLIGHT_COLOUR),
        },
        PASSIVE,
      ),
    ],
  };
}

// The image is drawn twice, under the attention of each end, with the flows as arrows on both.
function overlaysSpec(graph, edge, flows, availableWidth) {
  const placement = placeOverImage(graph, (Math.min(availableWidth, 560) - 20) / 2);
  const ends = [edge.source, edge.target];
  const offsets = [0, placement.width + 12];
  const placeOf = (id, side) => ({
    ...placement.places.get(id),
    x: placement.places.get(id).x + offsets[side],
  });
  const tokens = ends.flatMap((end, side) =>
    [...sharesOf(graph, end)].map(([id, share]) => ({
      ...placeOf(id, side),
      share,
      text: graph.layout.texts[id],
      tip: `${tokenName(graph, id)}\n${roughPercent(share)}`,
    })),
  );
  // A class token often takes most of the attention, and would leave the patches no range of
  // colours. So the tokens below the image get a number instead.
  const tokensBelow = tokens
    .filter(({ isBelowImage }) => isBelowImage)
    .map((token) => ({ ...token, text: [token.text, `≈${Math.round(100 * token.share)}%`] }));
  const patches = tokens.filter(({ isBelowImage }) => !isBelowImage);
  const largestShare = largest(patches.map(({ share }) => share)) || 1;
  const arrows = offsets.flatMap((_, side) =>
    flows.map((flow) => {
      const from = placeOf(flow.giver, side);
      const to = placeOf(flow.taker, side);
      const angle = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
      return {
        from,
        to,
        angle,
        width: flowWidth(flows, flow) / 2 + 0.8,
        tip: flowTooltip(graph, flow),
      };
    }),
  );
  const endTokens = ends.map((end, side) => ({
    ...placeOf(end, side),
    left: offsets[side],
    text: tokenName(graph, end),
  }));
  const cellSize = `datum.isBelowImage ? 14 : ${placement.step}`;
  const cell = { xc: "datum.x", yc: "datum.y", width: cellSize, height: cellSize };
  const legendOffset = tokensBelow.length > 0 ? 40 : 8;
  return {
    width: offsets.at(-1) + placement.width,
    height: placement.height,
    data: datasets({ patches, arrows, endTokens, tokensBelow }),
    scales: [colourScale({ palette: data.palettes.amount, domain: [0, largestShare] }, "sqrt")],
    legends: [
      {
        ...colourLegend(graph.hasSeparateMeasures ? "Mass" : "Attention", 140, legendOffset),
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
            width: fixed(placement.width),
            height: fixed(placement.imageHeight),
            url: fixed(graph.image),
            aspect: fixed(false),
          },
          PASSIVE,
        ),
      ),
      mark(
        "rect",
        "patches",
        { ...cell, fill: scaled("colour", "share"), opacity: fixed(0.8), tooltip: "datum.tip" },
        { name: "shares" },
      ),
      mark(
        "text",
        "tokensBelow",
        {
          x: "datum.x",
          y: "datum.y + 19",
          text: "datum.text",
          align: fixed("center"),
          fontSize: fixed(10),
          limit: fixed((2 * placement.width) / Math.max(tokensBelow.length, 1)),
        },
        PASSIVE,
      ),
      mark("text", "endTokens", {
        x: "datum.left",
        y: fixed(-6),
        text: "datum.text",
        fontWeight: fixed("bold"),
        fontSize: fixed(12),
      }),
      mark(
        "rect",
        "endTokens",
        { ...cell, stroke: fixed("#ff5fd2"), strokeWidth: fixed(2) },
        PASSIVE,
      ),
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
  const source = tokenName(graph, edge.source, { isQuoted: true });
  const target = tokenName(graph, edge.target, { isQuoted: true });
  if (!isKnown(edge.curvature)) return `The edge between ${source} and ${target} was not solved.`;
  const curvature = edge.curvature.toFixed(3);
  const cost = (1 - edge.curvature).toFixed(3);
  if (edge.moved === undefined) {
    return `The edge between ${source} and ${target} has κ = ${curvature}. Its transport was not kept.`;
  }
  const quantity = graph.hasSeparateMeasures ? "mass" : "attention";
  const percentMoved = Math.round(100 * edge.moved);
  return (
    `To turn the ${quantity} of ${source} into that of ${target}, ${percentMoved}% of it must move. ` +
    `The cheapest way costs ${cost} times the distance between the two, so κ = 1 − ${cost} = ${curvature}.`
  );
}

const flowCost = (flow) => flow.mass * flow.distance;

function flowColumns(graph) {
  const tokenColumns = (name, label) => [
    {
      name,
      label,
      value: (flow) => flow[name],
      text: (flow) => tokenName(graph, flow[name]),
    },
    { name: `${name}_token`, value: (flow) => graph.layout.texts[flow[name]], unlisted: true },
  ];
  const numberColumn = (name, label) => ({
    name,
    label,
    value: (flow) => flow[name],
    text: (flow) => formatThreeDigits(flow[name]),
  });
  return [
    ...tokenColumns("giver", "From"),
    ...tokenColumns("taker", "To"),
    numberColumn("mass", "Mass"),
    numberColumn("distance", "Distance"),
    {
      name: "cost",
      label: "Cost",
      value: (flow) => Number(flowCost(flow).toPrecision(2)),
      text: (flow) => flowCost(flow).toPrecision(2),
    },
  ];
}

// Returns the elements of the table of flows, of its button and of its caption.
function flowTable(graph, edge, flows, fileName) {
  const totalCost = 1 - edge.curvature;
  const remainder = flows.reduce((cost, flow) => cost - flowCost(flow), totalCost);
  const costOfOthers = Math.max(remainder, 0);
  const tableColumns = flowColumns(graph);
  const listed = tableColumns.filter((column) => !column.unlisted);
  const labels = listed.map(({ label }) => label);
  const textsOf = (flow) => listed.map((column) => cellText(column, flow));
  const tableRow = (tag, texts) =>
    element("tr", {}, ...texts.map((text) => element(tag, {}, text)));
  const table = element(
    "table",
    { "aria-label": "The costliest flows" },
    tableRow("th", labels),
    ...flows.map((flow) => tableRow("td", textsOf(flow))),
    element(
      "tr",
      {},
      element("td", { colspan: 4 }, "All other flows"),
      element("td", {}, `≈${costOfOthers.toFixed(costOfOthers < 2 ? 2 : 1)}`),
    ),
  );
  const getTable = () => ({ name: `flows-${fileName}`, rows: csvRows(tableColumns, flows) });
  const caption =
    "The costliest flows of one cheapest plan, which the orange arrows show, wider for more mass. " +
    "Distance is in multiples of that between the edge's tokens, and cost is mass times distance.";
  return [
    element("div", { class: "scrolls", tabindex: 0 }, table),
    element("div", { class: "saving" }, "Save as", tableButton("the flows", getTable)),
    element("p", { class: "caption" }, caption),
  ];
}

function textWithoutChosenEdge() {
  if (!state.edge) return "No edge is shown.";
  return `The edge ${state.edge} is not among the drawn edges. Choose one in the graph or the table.`;
}

// One run's explanation of the chosen edge. `run` is its name, or empty if the page has only one.
class EdgeView {
  constructor(run) {
    const figure = element("figure");
    const inRun = run ? ` in ${runLetter(run)}` : "";
    this.filePrefix = run ? `${runLetter(run)}-` : "";
    this.chart = new Chart(figure, `the two tokens' attention${inRun}`);
    this.explanation = element("p", { "aria-live": "polite" });
    this.flows = element("div", { class: "flows" });
    const title = element("h3", {}, `Why the edge has its curvature${inRun}`);
    const panels = element("div", { class: "panels" }, figure, this.flows);
    byId("reasons").append(element("div", { class: "reason" }, title, this.explanation, panels));
  }

  // Only the other run may have drawn `chosenEdge`. This run then shows just its tokens' attention.
  async show(graph, chosenEdge, sharedStyle) {
    const edge = graph.edges.find(({ id }) => id === chosenEdge?.id);
    const hasEnds =
      chosenEdge !== undefined &&
      graph.nodesById.has(chosenEdge.source) &&
      graph.nodesById.has(chosenEdge.target);
    const flows = edge?.moved === undefined ? [] : edge.flows();
    const fileName = `${this.filePrefix}${sharedStyle.fileName}-edge-${chosenEdge?.id}`;
    const textWithoutEdge = chosenEdge
      ? "This run did not draw that edge, so its curvature here is not known."
      : textWithoutChosenEdge();
    this.explanation.textContent = edge ? reasonInWords(graph, edge) : textWithoutEdge;
    this.flows.replaceChildren(
      ...(flows.length > 0 ? flowTable(graph, edge, flows, fileName) : []),
    );
    this.chart.figure.hidden = !hasEnds || !graph.measure;
    if (this.chart.figure.hidden) return;
    const makeSpec = graph.image ? overlaysSpec : barsSpec;
    const spec = makeSpec(graph, edge ?? chosenEdge, flows, this.chart.width);
    const caption = graph.image
      ? "Where each of the two framed tokens attends, from dark for not at all to yellow."
      : "";
    await this.chart.show(fileName, spec, caption);
  }
}
