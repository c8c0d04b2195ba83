// The table of the drawn edges, which also decides on the edge that is explained.
let edgeSort = "";
const edgeTable = new Table(
  byId("edges"),
  "the table of edges",
  8,
  ({ id }) => ({ edge: id }),
  (sort) => {
    edgeSort = sort;
    refresh();
  },
);
byId("edges").prepend(element("h3", { id: "edges-title" }));

// The visible edges of all runs, joined, and limited to those of the chosen token.
function edgeRows(graphs) {
  const rows = new Map();
  graphs.forEach((graph, side) => {
    for (const edge of graph.edges) {
      if (!rows.has(edge.id)) rows.set(edge.id, { ...edge, graph, sides: [] });
      rows.get(edge.id).sides[side] = edge;
    }
  });
  const hasToken = graphs.some((graph) => graph.nodesById.has(chosenToken()));
  const isListed = (row) =>
    row.sides.some((edge, side) => isVisible(graphs[side], edge)) &&
    (!hasToken || touches(row, chosenToken()));
  return [...rows.values()].filter(isListed);
}

function listEdges(graphs, name) {
  const ends = ["source", "target"].flatMap((end) => [
    {
      name: end,
      label: capitalized(end),
      value: (row) => row[end],
      text: (row) => tokenName(row.graph, row[end]),
    },
    { name: `${end}_token`, value: (row) => row.graph.layout.texts[row[end]], unlisted: true },
    { name: `${end}_segment`, value: (row) => row.graph.layout.segments[row[end]], unlisted: true },
  ]);
  const numbers = data.runs.flatMap((run, side) =>
    [
      ["weight", "Attention", asKept],
      ["curvature", "κ", (value) => value?.toFixed(3)],
    ].map(([key, label, format]) => ({
      name: run ? `${key}_${run[0].toLowerCase()}` : key,
      label: run ? `${label} ${run[0]}` : label,
      value: (row) => row.sides[side]?.[key],
      text: (row) => format(row.sides[side]?.[key]) ?? "",
    })),
  );
  const [rows, tableColumns] = [edgeRows(graphs), [...ends, ...numbers]];
  const sort = edgeSort || numbers[1].name;
  const lowest = sortedRows(tableColumns, rows, numbers[1].name);
  const isExplained = ({ sides }) => data.runs.every((_, side) => sides[side]?.moved !== undefined);
  const chosen = rows.find(({ id }) => id === state.edge) ?? lowest.find(isExplained) ?? lowest[0];
  const graph = graphs.find(({ nodesById }) => nodesById.has(chosenToken()));
  byId("edges-title").textContent = graph
    ? `The edges of ${tokenName(graph, chosenToken())}`
    : "The edges";
  edgeTable.show(`edges-${name}`, tableColumns, rows, sort, chosen?.id);
  return chosen;
}
