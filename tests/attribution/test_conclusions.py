"""What an attribution concludes, on made-up checks in which the truth is planted."""

import numpy as np
import pandas as pd
import pytest

import curvgraph as cg
import tiny
from curvgraph.attribution.answer import answer
from curvgraph.attribution.columns import WAYS_OF_SCORING
from curvgraph.attribution.tables import check_table


@pytest.fixture(scope="module")
def traced():
    rows = [{"context": [word, "a dog"], "question": "a", "reply": "dog"} for word in ("cat", "on")]
    return cg.sources(
        tiny.language_model(), rows, processor=tiny.tokenizer(), answer_column="reply"
    )


def checks_of(best, chosen, words, sources=None):
    drops = dict.fromkeys(WAYS_OF_SCORING, 0 * best)
    drops |= {"best": best, "chosen heads": chosen, "matching words": words}
    samples = pd.concat(
        pd.DataFrame({"input": range(len(best)), "by": way, "drop": values, "first_is_best": 0.0})
        for way, values in drops.items()
    )
    return check_table(samples, pd.Series(range(len(best)) if sources is None else sources))


BEST = np.linspace(2, 6, 16)
MISSES_ONE = BEST * (np.arange(16) > 0)


@pytest.mark.parametrize(
    ("checks", "opening"),
    [
        (checks_of(BEST, BEST, BEST), "Attention does no better than matching words"),
        (checks_of(BEST, MISSES_ONE, BEST), "Attention does no better than matching words"),
        (checks_of(BEST, BEST, MISSES_ONE), "Attention is not shown to do better"),
        (checks_of(BEST, BEST, BEST / 4), "Attention finds the answers' sources better"),
        (checks_of(BEST, BEST, BEST / 4, [0] * 16), "Attention is not shown to do better"),
        (checks_of(0 * BEST, 0 * BEST, 0 * BEST), "No span is a source here"),
    ],
)
def test_the_answer_opens_with_the_comparison(traced, checks, opening):
    text = answer(traced.record, checks, traced.positions, traced.inputs)
    assert text.findings[0].startswith(opening)


def test_flawless_checks_leave_room_for_doubt():
    chosen = checks_of(BEST, BEST, BEST).set_index("by").loc["chosen heads"]
    assert (chosen.ci_low, chosen.ci_high) == pytest.approx((0.792, 1), abs=1e-3)


@pytest.mark.parametrize("hit_rate", [0.3, 0.6, 0.9])
def test_the_intervals_cover_and_equal_rivals_rarely_differ(hit_rate):
    rng = np.random.default_rng(0)
    covered, alarms = [], []
    for _ in range(100):
        best = rng.exponential(5, 16)
        chosen, words = best * (rng.random((2, 16)) < hit_rate)
        checks = checks_of(best, chosen, words).set_index("by")
        covered.append(checks.ci_low["chosen heads"] <= hit_rate <= checks.ci_high["chosen heads"])
        alarms.append(checks.gain_ci_low["matching words"] > 0)
    assert np.mean(covered) >= 0.9
    assert np.mean(alarms) <= 0.05
