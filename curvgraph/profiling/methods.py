"""The methods paragraph of a profile, and its parts for the runs that are made of profiles."""

from curvgraph.geometry.spec import GraphSpec
from curvgraph.profiling.record import CurvatureSettings, ProfileRecord
from curvgraph.runs.methods import JACKKNIFE_INTERVALS, describe_reading

_LENGTHS = {
    "inverse": "An edge's length was 1/W, and d the shortest-path distance.",
    "log": "An edge's length was 1 − ln W, and d the shortest-path distance.",
    "hop": "Every edge had the length 1, and d was the shortest-path distance.",
    "values": "The distance d was the Euclidean one between the head's value vectors.",
}
INTERVALS = (
    "A head's curvature is the mean over inputs, with equal weights. Intervals are "
    f"{JACKKNIFE_INTERVALS}."
)


def methods(record: ProfileRecord) -> list[str]:
    return [describe_reading(record.model, record), *describe_curvature(record), INTERVALS]


def describe_curvature(settings: CurvatureSettings) -> list[str]:
    """Define the graph and its curvature, and say which edges were solved."""
    if settings.graph == "grc":
        nodes = ", without the special tokens," if settings.spec.drop_special else ""
        definition = (
            f"For each head and input, we passed the directed attention matrix{nodes} to "
            "GraphRicciCurvature (alpha 0.5, exact transport), which takes the attention as an "
            "edge's length and computes its Ollivier-Ricci curvature (Ollivier, 2009)."
        )
    else:
        definition = describe_graph(settings.spec)
    return [definition, _describe_edges(settings)]


def describe_graph(spec: GraphSpec) -> str:
    nodes = "tokens other than the special ones" if spec.drop_special else "tokens"
    edges = f"pair with W > {spec.min_weight:g}"
    if spec.top_k is not None:
        edges += f" that was among the {spec.top_k} heaviest of either token"
    measure = f"row i of {'W' if spec.measure == 'symmetric' else 'A'}, normalised"
    if spec.laziness:
        measure += f", with a share of {spec.laziness:g} kept on token i"
    return (
        f"For each head and input, the attention matrix A gave a graph on the {nodes}, with the "
        f"weights W = (A + Aᵀ)/2 and an edge for each {edges}. {_LENGTHS[spec.length]} An edge's "
        "Ollivier-Ricci curvature (Ollivier, 2009) was κ(i, j) = 1 − W₁(μᵢ, μⱼ)/d(i, j), where μᵢ "
        f"is {measure}, and the Wasserstein distance W₁ was computed exactly by a network simplex."
    )


def _describe_edges(settings: CurvatureSettings) -> str:
    if settings.edges == "auto":
        text = (
            "We estimated each map's mean curvature from a stratified sample of its edges, with a "
            "regression on bounds for about 1,000 uniformly drawn edges; small maps were solved "
            "whole."
        )
    elif isinstance(settings.edges, int):
        text = f"We solved up to {settings.edges:,} uniformly drawn edges of each map."
    else:
        text = (
            f"We solved {'all' if settings.edges == 'all' else 'the geodesic'} edges of each map."
        )
    if settings.curvature.weighs_by_length:
        return f"{text} A map's mean weighs each edge by its length."
    return text
