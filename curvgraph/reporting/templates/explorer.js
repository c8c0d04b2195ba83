"use strict";
// Tokens and names are users' text: they reach the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const number = (value, digits = 3) => (value === null ? "none" : value.toFixed(digits));
const unique = (values) => [...new Set(values)];
const keyOf = (head) => `${head.stack} layer ${head.layer}, head ${head.head}`;
const FULL_RANGE = [-1, 1];
const buttons = new Map();
let chosen = null;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, children = []) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, children = []) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function shade(value, [low, high]) {
  if (value === null) return { background: data.missing, text: "black" };
  const share = Math.min(Math.max((value - low) / (high - low), 0), 1);
  return {
    background: data.colours[Math.round(share * (data.colours.length - 1))],
    text: Math.abs(share - 0.5) > 0.3 ? "white" : "black",
  };
}

function painted(value, range) {
  const { background, text } = shade(value, range);
  return `background:${background};color:${text}`;
}

function legend([low, high]) {
  const bar = html("div", { style: `background:linear-gradient(to right,${data.colours})` });
  return html("div", { class: "legend" }, [number(low, 2), bar, number(high, 2)]);
}

function headButton(head) {
  const button = html(
    "button",
    { style: painted(head.mean, FULL_RANGE), title: `${keyOf(head)}: ${number(head.mean)}` },
    [head.mean === null ? "" : number(head.mean, 2)],
  );
  button.addEventListener("click", () => choose(head));
  button.addEventListener("keydown", (event) => moveFrom(head, event));
  buttons.set(head, button);
  return button;
}

function moveFrom(head, event) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const fixed = ["ArrowLeft", "ArrowRight"].includes(event.key) ? "layer" : "head";
  const line = data.heads.filter((h) => h.stack === head.stack && h[fixed] === head[fixed]);
  const next = line[line.indexOf(head) + step] ?? head;
  choose(next);
  buttons.get(next).focus();
}

function heatmap(stack) {
  const heads = data.heads.filter((head) => head.stack === stack);
  const columns = unique(heads.map((head) => head.head)).sort((a, b) => a - b);
  const isDense = columns.length > 16;
  const titles = columns.map((column, k) => html("th", {}, [isDense && k % 4 ? "" : column]));
  const rows = unique(heads.map((head) => head.layer)).map((layer) => {
    const cells = columns.map((column) => {
      const head = heads.find((other) => other.layer === layer && other.head === column);
      return html("td", {}, head ? [headButton(head)] : []);
    });
    return html("tr", {}, [html("th", {}, [layer]), ...cells]);
  });
  return html("table", { class: isDense ? "heatmap dense" : "heatmap" }, [
    html("caption", {}, [`${stack}: layers down, heads across`]),
    html("tr", {}, [html("th"), ...titles]),
    ...rows,
  ]);
}

function roundValues(low, high) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = [1, 2, 5, 10].map((k) => k * unit).find((size) => (high - low) / size <= 6);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, k) => Number(((first + k) * step).toPrecision(12)));
}

function histogram({ shares, low, high }) {
  const [left, width, height] = [40, 380, 130];
  const tallest = Math.max(...shares);
  const bars = shares.map((share, k) => {
    const size = (height * share) / tallest;
    const place = { x: left + (width * k) / shares.length, y: height - size };
    const box = { width: width / shares.length - 1, height: size, fill: "#0173b2" };
    return svg("rect", { ...place, ...box }, [svg("title", {}, [`${number(100 * share, 1)}%`])]);
  });
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, [text]);
  const ticks = roundValues(low, high).map((value) =>
    label(left + (width * (value - low)) / (high - low), height + 14, "middle", value),
  );
  const below = 1 - shares.reduce((sum, share) => sum + share);
  const tail = below > 1e-6 ? ` (${number(100 * below, 1)}% lie further left)` : "";
  return svg("svg", { viewBox: "0 0 440 165", role: "img", "aria-label": "Distribution" }, [
    ...bars,
    svg("path", { d: `M${left},0V${height}H${left + width}`, fill: "none", stroke: "#555" }),
    label(left - 4, 10, "end", `${number(100 * tallest, 0)}%`),
    label(left + width / 2, height + 30, "middle", `Curvature κ of the edges${tail}`),
    ...ticks,
  ]);
}

function summary(head) {
  const interval = `, 95% interval ${number(head.ci_low)} to ${number(head.ci_high)}`;
  const facts = {
    Mean: number(head.mean) + (head.ci_low === null ? "" : interval),
    Quartiles: [head.q25, head.median, head.q75].map((value) => number(value)).join(", "),
    Range: `${number(head.min)} to ${number(head.max)}`,
    Negative: `${number(100 * head.frac_negative, 1)}% of ${head.n_edges.toLocaleString("en")} edges`,
    ...Object.fromEntries(Object.entries(data.measures).map(([name, label]) => [label, number(head[name])])),
  };
  const entry = ([name, value]) => [html("dt", {}, [name]), html("dd", {}, [value])];
  return html("dl", {}, Object.entries(facts).flatMap(entry));
}

function word(token, value, range, segment) {
  const title = `${token}${segment ? ` (${segment})` : ""}: ${number(value)}`;
  const attributes = { style: painted(value, range), title, "data-segment": segment ?? "" };
  return html("span", attributes, [token.replace(/^[Ġ▁](?=.)/u, "")]);
}

// Returns the drawing, and the element of each token.
function tokenView(example, layout, view, range) {
  const [rows, columns] = (example.image && layout.grid) || [];
  const cellOf = (k) => (rows ? layout.cells[k] : -1);
  const corner = (k) => ({ x: cellOf(k) % columns, y: Math.floor(cellOf(k) / columns) });
  const nodes = layout.tokens.map((token, k) => {
    const value = view.curvature[k];
    if (cellOf(k) < 0) return word(token, value, range, layout.segments?.[k]);
    const patch = { ...corner(k), width: 1, height: 1, fill: shade(value, range).background };
    return svg("rect", patch, [svg("title", {}, [`${token}: ${number(value)}`])]);
  });
  const drawing = [html("div", { class: "words" }, nodes.filter((_, k) => cellOf(k) < 0))];
  if (rows) {
    const href = `data:image/jpeg;base64,${example.image}`;
    const lines = view.lowest
      .filter(([from, to]) => cellOf(from) >= 0 && cellOf(to) >= 0)
      .map(([from, to]) => [corner(from), corner(to)])
      .map(([a, b]) => svg("line", { x1: a.x + 0.5, y1: a.y + 0.5, x2: b.x + 0.5, y2: b.y + 0.5 }));
    drawing.unshift(
      svg("svg", { viewBox: `0 0 ${columns} ${rows}` }, [
        svg("image", { href, width: columns, height: rows, preserveAspectRatio: "none" }),
        ...nodes.filter((_, k) => cellOf(k) >= 0),
        ...lines,
      ]),
    );
  }
  return [drawing, nodes];
}

function lowestEdges(view, nodes) {
  const rows = view.lowest.map(([from, to, ...texts]) => {
    const cells = [texts[0], texts[1], number(texts[2])].map((text) => html("td", {}, [text]));
    const row = html("tr", { tabindex: 0 }, cells);
    const mark = (on) => [from, to].forEach((k) => nodes[k]?.classList.toggle("marked", on));
    for (const event of ["mouseenter", "focus"]) row.addEventListener(event, () => mark(true));
    for (const event of ["mouseleave", "blur"]) row.addEventListener(event, () => mark(false));
    return row;
  });
  const title = `Lowest of the ${view.n_edges.toLocaleString("en")} edges computed`;
  const header = html("tr", {}, [html("th", { colspan: 2 }, [title]), html("th", {}, ["κ"])]);
  return html("table", { class: "numbers" }, [header, ...rows]);
}

function exampleCard(example) {
  const view = example.heads.find((head) => keyOf(head) === keyOf(chosen));
  if (!view) return [];
  const layout = example.layouts[view.layout];
  const values = view.curvature.filter((value) => value !== null);
  const own = [Math.min(...values), Math.max(...values)];
  const range = byId("stretch").checked && own[0] < own[1] ? own : FULL_RANGE;
  const [drawing, nodes] = tokenView(example, layout, view, range);
  if (layout.tokens.length < layout.n_tokens) {
    const { start, tokens } = layout;
    const part = start ? `Tokens ${start + 1} to ${start + tokens.length}` : `The first ${tokens.length}`;
    const cut = `${part} of ${layout.n_tokens}${start ? "" : " tokens"}.`;
    drawing.push(html("p", { class: "caption" }, [cut]));
  }
  for (const [segment, name] of [["answer", "answer"], ["second", "second text"]]) {
    const caption = html("p", { class: "caption" }, [`The ${name} is underlined.`]);
    if (layout.segments?.includes(segment)) drawing.push(caption);
  }
  const title = `Input ${example.input}${example.name && ": "}${example.name}`;
  return html("div", { class: "example" }, [
    html("h3", { title }, [title]),
    ...drawing,
    legend(range),
    lowestEdges(view, nodes),
  ]);
}

function choose(head) {
  chosen = head;
  for (const [other, button] of buttons) {
    button.setAttribute("aria-pressed", other === head);
    button.tabIndex = other === head ? 0 : -1;
  }
  const details = head.histogram ? [histogram(head.histogram), summary(head)] : ["It has no edges."];
  byId("head").replaceChildren(html("h3", {}, [keyOf(head)]), ...details);
  byId("examples").replaceChildren(...data.examples.flatMap(exampleCard));
}

const stacks = unique(data.heads.map((head) => head.stack));
byId("heatmaps").append(...stacks.map(heatmap), legend(FULL_RANGE));
byId("stretch").addEventListener("change", () => choose(chosen));
byId("examples-header").hidden = !data.examples.length;
byId("explorer").hidden = false;
choose(data.heads.reduce((least, head) => ((head.mean ?? 2) < (least.mean ?? 2) ? head : least)));
