"""What `curvgraph sources --dry-run` shows: the inputs, and how their contexts are cut."""

from curvgraph.attribution.context import ContextSetup
from curvgraph.attribution.encoder import SpanEncoder
from curvgraph.attribution.options import SourcesOptions
from curvgraph.inputs.labels import reference_column
from curvgraph.inputs.loader import Loader
from curvgraph.models.loading import model_outline
from curvgraph.reporting.phrases import counted
from curvgraph.runs.preview import describe_reading, shortened

_SHOWN_SPANS = 5


def preview(options: SourcesOptions) -> list[str]:
    setup = ContextSetup(options)
    source = setup.source
    encoder = SpanEncoder(setup, model_outline(setup.checkpoint))
    labels = reference_column(source, options.label_column) if options.generate else None
    loader = Loader(source, encoder)
    lines = describe_reading(loader, encoder.text_encoder.limit, labels, setup.notes)
    fewest, most = min(encoder.group_counts), max(encoder.group_counts)
    unit = "Regions" if setup.context == "image" else "Spans"
    first = next(Loader(source, encoder).inputs())
    rows = encoder.spans(first.content, first.encoded).rows
    return [
        *lines,
        f"\n{unit}: {fewest:,} to {most:,} in each input's {setup.context or 'prompt'}. Input "
        f"{first.position} has {counted(len(rows), 'span')}, beginning with:",
        *(f"  {row['span']:<9} {shortened(row['text'])}" for row in rows[:_SHOWN_SPANS]),
    ]
