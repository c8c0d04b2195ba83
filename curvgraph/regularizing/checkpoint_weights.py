"""Loading a Trainer checkpoint into a live model, with no weight left out.

`save_pretrained` writes some families' weights under older names, ViT's among them. The Trainer
loads by name, skips what does not match, and only warns. `from_pretrained` knows the renaming.
"""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curvgraph.attention.variants.context import variant_in
from curvgraph.attention.variants.saved import restore_learned
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.models.loading import pretrained_part
from curvgraph.models.transformers_internals import weights_never_saved


@contextmanager
def loading_every_weight(model: Any, checkpoint: str) -> Iterator[None]:
    """Wrap the Trainer's own loading: load what it skipped, and raise if a weight is missing."""
    pretrained = pretrained_part(model)
    is_adapter = not Path(checkpoint, "config.json").exists()
    unsaved = weights_never_saved(pretrained)
    # torch counts the writes to a tensor, which shows what was loaded whatever the file format.
    versions = {
        name: (weight, weight._version)
        for name, weight in model.named_parameters()
        if name not in unsaved and (weight.requires_grad or not is_adapter)
    }

    def unloaded_names() -> list[str]:
        return [name for name, (weight, count) in versions.items() if weight._version == count]

    remedy = "restore it, or delete it to resume from the one before"
    with reraise_as_user_error(f"The checkpoint {checkpoint} cannot be loaded", remedy):
        with _without_reports_of_skipped_keys():
            yield
        variant = variant_in(model)
        if variant is not None:
            restore_learned(variant.learned, checkpoint)
        if unloaded_names() and not is_adapter:
            _load_renamed(pretrained, checkpoint)
    if names := unloaded_names():
        raise CurvgraphError(
            f"The checkpoint {checkpoint} lacks {len(names)} of the model's weights, such as "
            f"{names[0]}: {remedy}."
        )


@contextmanager
def _without_reports_of_skipped_keys() -> Iterator[None]:
    """Silence the Trainer's lists of the weights that it skipped, which are loaded afterwards."""

    def is_about_something_else(record: logging.LogRecord) -> bool:
        return "keys in the checkpoint model loaded" not in record.getMessage()

    logger = logging.getLogger("transformers.trainer")
    logger.addFilter(is_about_something_else)
    try:
        yield
    finally:
        logger.removeFilter(is_about_something_else)


def _load_renamed(model: Any, checkpoint: str) -> None:
    """Copy the checkpoint's weights into the model by way of `from_pretrained`."""
    saved_model, loading_info = type(model).from_pretrained(
        checkpoint, config=copy.deepcopy(model.config), dtype=model.dtype, output_loading_info=True
    )
    weights = {
        name: weight
        for name, weight in saved_model.state_dict().items()
        if name not in loading_info["missing_keys"]
    }
    model.load_state_dict(weights, strict=False)
