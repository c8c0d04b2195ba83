"""Each part has its commands, and reads their results into tables."""

from collections.abc import Callable, Iterator

from study.parts import atlas, classifiers, forgetting, heads, smoothing, squad, sst2, vit
from study.running import Trial

# The parts run in this order, which gives the quick verdicts first.
PARTS: dict[str, Callable[[], Iterator[Trial]]] = {
    "squad": squad.trials,
    "smoothing": smoothing.trials,
    "heads": heads.trials,
    "atlas": atlas.trials,
    "classifiers": classifiers.trials,
    "sst2": sst2.trials,
    "forgetting": forgetting.trials,
    "vit": vit.trials,
}
