// The attention map of one window, as a picture with a pixel for each pair of tokens.
function mapSpec(graph, nodes, room, top) {
  const [count, rows] = [nodes.length, nodes.map(graph.attention)];
  const palette = data.palettes.amount.map((hex) =>
    [1, 3, 5].map((k) => parseInt(hex.slice(k, k + 2), 16)).concat(255),
  );
  const pixels = new ImageData(count, count);
  rows.forEach((row, i) => {
    for (let j = 0; j < count; j++)
      pixels.data.set(
        palette[Math.round(Math.sqrt(row[j] / top) * (palette.length - 1))],
        4 * (i * count + j),
      );
  });
  const canvas = element("canvas", { width: count, height: count });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const side = Math.min(room - 92, 400);
  const every = Math.ceil(count / (side / 11));
  const axis = (scale, orient, title, more) => ({
    scale,
    orient,
    title,
    ...more,
    values: nodes.filter((_, k) => k % every === 0).map(({ id }) => id),
    domain: false,
    tickSize: 2,
    labelFontSize: 10,
    labelLimit: 58,
    labelOverlap: false,
    encode: { labels: { update: { text: { scale: "text", field: "value" } } } },
  });
  const band = (name, range) => ({ name, type: "band", domain: nodes.map(({ id }) => id), range });
  return {
    width: side,
    height: side,
    padding: { left: 3, top: 6, right: 14, bottom: 3 },
    signals: [{ name: "marked", value: [] }],
    data: [
      {
        name: "rows",
        values: nodes.map(({ id }) => ({ token: id })),
        transform: [{ type: "filter", expr: "indexof(marked, datum.token) >= 0" }],
      },
    ],
    scales: [
      band("x", "width"),
      band("y", "height"),
      {
        name: "text",
        type: "ordinal",
        domain: nodes.map(({ id }) => id),
        range: nodes.map(({ text }) => text),
      },
      colourScale({ palette: data.palettes.amount, domain: [0, top] }, "sqrt"),
    ],
    axes: [
      axis("x", "bottom", "attends to", {
        labelAngle: -90,
        labelAlign: "right",
        labelBaseline: "middle",
      }),
      axis("y", "left", "This token"),
    ],
    legends: [{ ...colourLegend("Attention", 140), titleOrient: "left" }],
    marks: [
      mark(
        "image",
        null,
        { url: fixed(canvas.toDataURL()), width: "width", height: "height", smooth: fixed(false) },
        { name: "map" },
      ),
      mark(
        "rect",
        "rows",
        {
          y: scaled("y", "token"),
          height: { scale: "y", band: 1 },
          x: fixed(-3),
          x2: "width + 3",
          stroke: fixed("#ff5fd2"),
          // A frame would cover a thin row.
          strokeWidth: fixed(side / count > 5 ? 1 : 0),
        },
        PASSIVE,
      ),
      mark(
        "symbol",
        "rows",
        {
          x: "width + 7",
          y: { ...scaled("y", "token"), band: 0.5 },
          shape: fixed("triangle-left"),
          size: fixed(90),
          fill: fixed("#d63aa8"),
        },
        PASSIVE,
      ),
    ],
  };
}
