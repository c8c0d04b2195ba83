// The table of the drawn edges, which also decides on the edge that is explained.
let edgeSort = "";
const edgeTable = new Table(byId("edges"), "the table of edges", {
  rowsPerPage: 8,
  changesFor: ({ id }) => ({ edge: id }),
  onSort: (sort) => {
    edgeSort = sort;
    refresh();
  },
});
byId("edges").prepend(element("h3", { id: "edges-title" }));
if (!data.directed) {
  const caption =
    "These edges were solved for this page. The head's statistics come from other, sampled edges, " +
    "so one here may lie below its lowest sampled curvature.";
  byId("edges").append(element("p", { class: "caption" }, caption));
}

// Returns a row for each edge that is visible in any run, or only for those of the chosen token.
// A row's `sides` has the edge of each run that drew it.
function edgeRows(graphs) {
  const rows = new Map();
  graphs.forEach((graph, side) => {
    for (const edge of graph.edges) {
      if (!rows.has(edge.id)) rows.set(edge.id, { ...edge, graph, sides: [] });
      rows.get(edge.id).sides[side] = edge;
    }
  });
  const hasToken = graphs.some((graph) => graph.tokensById.has(chosenToken()));
  const isListed = (row) =>
    row.sides.some((edge, side) => isVisible(graphs[side], edge)) &&
    (!hasToken || touches(row, chosenToken()));
  return [...rows.values()].filter(isListed);
}

// Returns the edge to explain. Unless the reader chose one, that is the least curved edge whose
// transport every run kept, or else the least curved. If the reader has moved the window to a
// `stretch`, it leads from there.
function edgeToExplain(rowsByCurvature, stretch) {
  if (state.edge) return rowsByCurvature.find(({ id }) => id === state.edge);
  const rows = rowsByCurvature.filter((row) => !stretch || leadsFrom(stretch, row));
  const hasTransport = ({ sides }) =>
    data.runs.every((_, side) => sides[side]?.moved !== undefined);
  return rows.find(hasTransport) ?? rows[0];
}

// Fills the table, and returns the edge to explain.
function listEdges(graphs, fileName, stretch) {
  const endColumns = ["source", "target"].flatMap((end) => [
    {
      name: end,
      label: capitalized(end),
      value: (row) => row[end],
      text: (row) => tokenName(row.graph, row[end]),
    },
    { name: `${end}_token`, value: (row) => row.graph.layout.texts[row[end]], unlisted: true },
    { name: `${end}_segment`, value: (row) => row.graph.layout.segments[row[end]], unlisted: true },
  ]);
  const numberColumns = data.runs.flatMap((run, side) => {
    const column = (field, label, format) => ({
      name: run ? `${field}_${runLetter(run).toLowerCase()}` : field,
      label: run ? `${label} ${runLetter(run)}` : label,
      value: (row) => row.sides[side]?.[field],
      text: (row) => format(row.sides[side]?.[field]) ?? "",
    });
    return [
      column("weight", "Attention", formatThreeDigits),
      column("curvature", "κ", (curvature) => (isKnown(curvature) ? curvature.toFixed(3) : "")),
    ];
  });
  const [, firstCurvatureColumn] = numberColumns;
  const tableColumns = [...endColumns, ...numberColumns];
  const rows = edgeRows(graphs);
  const sort = edgeSort || firstCurvatureColumn.name;
  const byCurvature = sortedRows(tableColumns, rows, firstCurvatureColumn.name);
  const chosenEdge = edgeToExplain(byCurvature, stretch);
  const graphWithToken = graphs.find(({ tokensById }) => tokensById.has(chosenToken()));
  byId("edges-title").textContent = graphWithToken
    ? `The edges of ${tokenName(graphWithToken, chosenToken())}`
    : "The edges";
  edgeTable.show(`edges-${fileName}`, tableColumns, rows, sort, chosenEdge?.id);
  return chosenEdge;
}
