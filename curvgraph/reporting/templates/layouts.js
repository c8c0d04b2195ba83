// Where tokens go, and the path of an edge between two of them.

// A text fits its figure down to the first width of a token, and then scrolls at the second.
const [NARROWEST_TOKEN, SCROLLED_TOKEN] = [7, 11];

// Tokens in a row, with a gap where some are left out.
function alongALine(nodes, room) {
  let slot = -1;
  const slots = nodes.map((node, k) => (slot += k && node.id > nodes[k - 1].id + 1 ? 2 : 1));
  const fitting = Math.min((room - (nodes.length > 60 ? 12 : 40)) / (slot + 1), 64);
  const step = fitting < NARROWEST_TOKEN ? SCROLLED_TOKEN : fitting;
  const width = step * (slot + 1);
  const height = clamp(width / 3.5, 90, 190);
  const places = new Map(
    nodes.map((node, k) => [node.id, { x: (slots[k] + 0.5) * step, y: height }]),
  );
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
  const path = (a, b) =>
    `M${a.x},${a.y}Q${(a.x + b.x) / 2 + (b.y - a.y) / 9},${(a.y + b.y) / 2 - (b.x - a.x) / 9} ${b.x},${b.y}`;
  return { width, height, imageHeight, step, places, path };
}
