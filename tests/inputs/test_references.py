"""Numbers, choices and alternatives are compared as what they are."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curvgraph.inputs.references import is_correct, references_in

FILES = Path(__file__).parent / "files/answers"


def scored(answer, cell):
    return is_correct(answer, references_in(cell))


def test_the_answers_that_the_files_prompts_lead_to():
    def cells(name):
        return [json.loads(line)["answer"] for line in (FILES / name).read_text().splitlines()]

    numeric = pd.read_csv(FILES / "numeric-answers.csv", dtype=str).answer
    assert not any(map(scored, ["7, 8, 9", "-5, -6", "1.5, 1.6"], numeric))
    assert not any(map(scored, ["B, a river", "1.8", "-3"], cells("letter-answers.jsonl")))
    assert all(
        map(scored, ["2\nQ: 1 + 1 =", "blue\nQ: Sky", "green"], cells("worked-answers.jsonl"))
    )


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("18.00", "18", "1800"),
        ("−7", -7, 7),
        ("$1,250.50.", "1250.5", "1"),
        ("It is 0.5", "1/2", "5"),
        ("about 45%", "45 %", "4.5"),
        ("7, 8, 9", "7", "8"),
        ("3 + 4 = 7", "7", "3"),
        ("8 - 4 is 3.", "3", "4"),
        ("1 times 1,000 is 100", "100", "1000"),
        ("She has 5 and buys 2, so the answer is 7. That makes 14 legs.", "7", "5"),
        ("She has 5. She buys 2. Now she has 7 apples.", "7", "2"),
        (r"Since 2x is 6, \boxed{3}", r"so x is $\boxed{3}$.", "6"),
        ("on 12 May 1705", "1705", "170"),
        ("They won 24-10.", "10", "-10"),
        ("four", "4", "14"),
        ("There were 4 of them", "four", "five"),
        ("in the 1990s", "the 1990s", "1990"),
        ("1.8 million people", "1.80 million", "18 million"),
        ("It was -5 degrees", "−5 degrees", "5 degrees"),
        ("B, a river", "B", "A"),
        ("(c) The Tees", "C", "A"),
        ("A river, so C.", "(C)", "A"),
        ("A is right", "a", "B"),
        ("I think the answer is (D), not A.", "D", "A"),
        ("**B**. Not C.", "B.", "C"),
        ("Yes, there is no doubt.", "yes", "no"),
        ("pale blue", "navy; pale blue", "navy; red"),
        ("2", "1 + 1 = 2 apples, not 3.\n#### 2", "2 and 1 make 3.\n#### 3"),
        ("The U.S. Navy", ["US navy", "fleet"], ["navy; fleet"]),
    ],
)
def test_an_answer_gives_one_reference_and_not_another(answer, right, wrong):
    assert (scored(answer, right), scored(answer, wrong)) == (True, False)


def test_an_answer_that_names_several_letters_chooses_none():
    assert not any(scored("Either B or C.", letter) for letter in "ABC")


NUMBERS = st.decimals(-(10**7), 10**7, places=2)


@given(NUMBERS, NUMBERS, st.sampled_from(["{}", "{:,}", "It is {:.4f}.", "x = {:,.2f} in all"]))
def test_numbers_match_if_and_only_if_they_are_equal(number, other, spelling):
    answer = spelling.format(number)
    assert scored(answer, float(number))
    assert scored(answer, str(other)) == (number == other)


@given(st.text(), st.text())
def test_any_texts_can_be_scored(answer, reference):
    assert scored(answer, reference) in (True, False)
