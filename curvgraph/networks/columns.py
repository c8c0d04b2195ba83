"""The tables of `curvgraph graph`."""

from curvgraph.columns import Column, TableSchema

_COMMUNITY = Column("community", "The community, counted from 0 for the largest.", int)

EDGES = TableSchema(
    "edges",
    "One row per edge.",
    (
        Column("source", "The node that the edge starts from.", str),
        Column("target", "The node that it leads to.", str),
        Column("length", "The edge's length, before it is divided by the unit."),
        Column("curvature", "The Ollivier-Ricci curvature, before any flow."),
        Column("forman", "A simpler curvature, which falls with the degrees of the edge's ends."),
    ),
    optional_columns=(
        Column(
            "flowed_length",
            "The length after Ricci flow, which stretches edges of negative curvature.",
        ),
        Column("flowed_curvature", "The curvature under those lengths."),
    ),
)
NODES = TableSchema(
    "nodes",
    "One row per node.",
    (
        Column("node", "The node's name.", str),
        Column("degree", "How many edges it has.", int),
        Column("curvature", "The mean Ollivier-Ricci curvature of its edges."),
        Column("forman", "The mean Forman curvature of its edges."),
        Column("component", "The number of its connected component.", int),
    ),
    optional_columns=(_COMMUNITY,),
    details="It also has the file's own attributes of the nodes. A name that is taken gets "
    "`data_` in front.",
)
COMMUNITIES = TableSchema(
    "communities",
    "One row per community, unless the flow was left out.",
    (
        _COMMUNITY,
        Column("n_nodes", "How many nodes it has.", int),
        Column("n_edges", "How many edges lie inside it.", int),
        Column("n_edges_to_others", "How many edges lead from it to other communities.", int),
        Column("curvature", "The mean curvature of the edges inside it."),
    ),
)

TABLES = (EDGES, NODES, COMMUNITIES)
