// The attention map of one window, as a picture with a pixel for each pair of tokens.

// Returns the picture as a data URL.
function mapPicture(graph, nodes, mostAttention) {
  const count = nodes.length;
  const opaque = 255;
  const palette = data.palettes.amount.map((colour) => [...channelsOf(colour), opaque]);
  const pixels = new ImageData(count, count);
  nodes.map(graph.attention).forEach((row, i) => {
    for (let j = 0; j < count; j++) {
      const level = Math.round(Math.sqrt(row[j] / mostAttention) * (palette.length - 1));
      pixels.data.set(palette[level], 4 * (i * count + j));
    }
  });
  const canvas = element("canvas", { width: count, height: count });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas.toDataURL();
}

function mapSpec(graph, nodes, availableWidth, mostAttention) {
  const picture = mapPicture(graph, nodes, mostAttention);
  const sideLength = Math.min(availableWidth - 92, 400);
  const tokensPerLabel = Math.ceil(nodes.length / (sideLength / 11));
  const axis = (scale, orient, title, options) => ({
    scale,
    orient,
    title,
    ...options,
    values: nodes.filter((_, k) => k % tokensPerLabel === 0).map(({ id }) => id),
    domain: false,
    tickSize: 2,
    labelFontSize: 10,
    labelLimit: 58,
    labelOverlap: false,
    encode: { labels: { update: { text: { scale: "text", field: "value" } } } },
  });
  const bandScale = (name, range) => ({
    name,
    type: "band",
    domain: nodes.map(({ id }) => id),
    range,
  });
  return {
    width: sideLength,
    height: sideLength,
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
      bandScale("x", "width"),
      bandScale("y", "height"),
      {
        name: "text",
        type: "ordinal",
        domain: nodes.map(({ id }) => id),
        range: nodes.map(({ text }) => text),
      },
      colourScale({ palette: data.palettes.amount, domain: [0, mostAttention] }, "sqrt"),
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
        { url: fixed(picture), width: "width", height: "height", smooth: fixed(false) },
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
          strokeWidth: fixed(sideLength / nodes.length > 5 ? 1 : 0),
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
