// Places the tokens of a graph. A placement has its size, the `step` from one token to the next,
// the `places` of the tokens by id, and a function for an edge's SVG `path` between two places.

const TEXT_MARGIN = 20;

// Tells whether some tokens are left out just before the k-th node.
const followsGap = (nodes, k) => k > 0 && nodes[k].id > nodes[k - 1].id + 1;

// Places the tokens in a row, with a gap where some are left out.
function placeAlongLine(nodes, availableWidth) {
  const slots = [];
  let slotCount = 0;
  for (let k = 0; k < nodes.length; k++) {
    if (followsGap(nodes, k)) slotCount += 1;
    slots.push(slotCount);
    slotCount += 1;
  }
  const margin = nodes.length > 40 ? TEXT_MARGIN : 2 * TEXT_MARGIN;
  const step = Math.min((availableWidth - margin) / slotCount, 64);
  const width = step * slotCount;
  const height = clamp(width / 3.5, 90, 190);
  const places = new Map(
    nodes.map((node, k) => [node.id, { x: (slots[k] + 0.5) * step, y: height }]),
  );
  const path = (from, to) => {
    const halfSpan = Math.abs(to.x - from.x) / 2;
    const rise = Math.min(1.4 * halfSpan + 6, (height - 6) * ((2 * halfSpan) / width) ** 0.55);
    return `M${Math.min(from.x, to.x)},${height}a${halfSpan},${rise} 0 0 1 ${2 * halfSpan},0`;
  };
  return { width, height, step, places, path };
}

// Places the patches where they are in the image, and the other tokens in a row below it.
function placeOverImage({ layout, nodes }, longestSide) {
  const [rowCount, columnCount] = layout.grid;
  const step = longestSide / Math.max(rowCount, columnCount);
  const width = step * columnCount;
  const imageHeight = step * rowCount;
  const nodesBelow = nodes.filter(({ id }) => layout.cells[id] < 0);
  const height = imageHeight + (nodesBelow.length > 0 ? 18 : 0);
  const placeOf = (node) => {
    const cell = layout.cells[node.id];
    if (cell < 0) {
      const x = ((nodesBelow.indexOf(node) + 0.5) * width) / nodesBelow.length;
      return { x, y: height, isBelowImage: true };
    }
    const row = Math.floor(cell / columnCount);
    const column = cell % columnCount;
    return { x: (column + 0.5) * step, y: (row + 0.5) * step };
  };
  const places = new Map(nodes.map((node) => [node.id, placeOf(node)]));
  // A slight bend keeps the edges along one row of patches apart.
  const path = (from, to) => {
    const controlX = (from.x + to.x) / 2 + (to.y - from.y) / 9;
    const controlY = (from.y + to.y) / 2 - (to.x - from.x) / 9;
    return `M${from.x},${from.y}Q${controlX},${controlY} ${to.x},${to.y}`;
  };
  return { width, height, imageHeight, step, places, path };
}
