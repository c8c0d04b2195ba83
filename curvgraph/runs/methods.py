"""The sentences that the methods paragraphs of several kinds of run share."""

from collections.abc import Iterable

from curvgraph.reporting.phrases import counted, listed
from curvgraph.runs.model_records import InputsRead, ModelRecord, RunSummary
from curvgraph.runs.records import RunRecord

# Each work by the way in which a paragraph cites it.
_REFERENCES = {
    "Ollivier, 2009": "Ollivier, Y. (2009). Ricci curvature of Markov chains on metric spaces. "
    "Journal of Functional Analysis, 256(3).",
    "Ni et al., 2019": "Ni, C.-C., Lin, Y.-Y., Luo, F. and Gao, J. (2019). Community detection on "
    "networks with Ricci flow. Scientific Reports, 9.",
    "Michel et al., 2019": "Michel, P., Levy, O. and Neubig, G. (2019). Are sixteen heads really "
    "better than one? NeurIPS.",
    "Westfall and Young, 1993": "Westfall, P. H. and Young, S. S. (1993). Resampling-Based "
    "Multiple Testing. Wiley.",
    "Holm, 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics, 6(2).",
    "DeLong et al., 1988": "DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). "
    "Comparing the areas under two or more correlated receiver operating characteristic curves. "
    "Biometrics, 44(3).",
    "Hu et al., 2022": "Hu, E. J. et al. (2022). LoRA: Low-rank adaptation of large language "
    "models. ICLR.",
}
_LIBRARIES_FOR_MODELS = ["torch", "transformers", "GraphRicciCurvature"]
JACKKNIFE_INTERVALS = (
    "95% Student's t intervals from a leave-one-cluster-out jackknife, corrected for skewness"
)


def paragraph(sentences: Iterable[str], record: RunRecord) -> str:
    """Join the sentences, and end with the software and the works that they cite."""
    versions = record.versions
    # A run of a graph file records the versions of torch and transformers, but uses neither.
    libraries = ["networkx"] if "networkx" in versions else _LIBRARIES_FOR_MODELS
    software = listed(
        f"{name} {versions.get(name, '')}".rstrip()
        for name in ("curvgraph", *(name for name in libraries if name in versions))
    )
    text = " ".join([*filter(None, sentences), f"We used {software}."])
    cited = [work for citation, work in sorted(_REFERENCES.items()) if citation in text]
    return f"{text} References: {' '.join(cited)}" if cited else text


def describe_model(model: ModelRecord) -> str:
    revision = f"revision {model.revision[:10]}, " if model.revision else ""
    return f"{model.full_name} ({revision}in {model.dtype})"


def describe_both_readings(a: RunSummary, b: RunSummary, has_same_inputs: bool) -> list[str]:
    first = describe_reading(a.model, a)
    if has_same_inputs:
        return [first, f"We compared it with {describe_model(b.model)} on the same inputs."]
    return [first, "We compared that with a second run.", describe_reading(b.model, b)]


def describe_reading(model: ModelRecord, read: InputsRead) -> str:
    """Say which model read which inputs, and how many of those are independent."""
    counts = read.inputs
    text = f"We ran the model {describe_model(model)} on {read.describe_inputs()}."
    if counts.truncated:
        to_limit = f" to {read.token_limit:,} tokens" if read.token_limit else ""
        text += f" We truncated {counts.truncated:,} of them{to_limit}."
    if counts.skipped:
        text += f" We skipped {counted(counts.skipped, 'further input')} that could not be used."
    if read.sources < counts.used:
        return (
            f"{text} Copies, and inputs that share a passage, formed one cluster, which left "
            f"{counted(read.sources, 'independent cluster')}."
        )
    return f"{text} Each input was its own cluster."
