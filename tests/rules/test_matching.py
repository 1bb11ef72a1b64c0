"""Where a term, a ban or a stop is found in a text."""

import pytest

from fairseq_nucleus import NucleusError
from fairseq_nucleus.metrics.phrases import Glossary, Phrases
from fairseq_nucleus.rules.requirements import Required, Requirements
from fairseq_nucleus.rules.stops import Stops


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("You may enter.", []),
        ("Press Enter in May.", ["Enter", "May"]),
        ("PRESS ENTER", ["Enter"]),
        ("Enter", ["Enter"]),
        ("May is warm.", ["May"]),
        ('May I come? He said: "Enter your name."', []),
        ("In May I left.", ["May"]),
        ("Paris a gagné.", ["Paris"]),
        ("Das Essen: wir essen.", ["Essen"]),
        ("wir essen", []),
        ("a new york times ticket", ["ticket"]),
        ("The New York Ticket", ["New York", "ticket"]),
        ("The tickets are here.", ["tickets"]),
    ],
)
def test_a_term_with_a_capital_matches_only_with_it(source, found):
    terms = ["Enter", "May", "Paris", "Essen", "New York", "ticket", "tickets"]
    assert [term.source for term in Glossary({term: ["x"] for term in terms}).terms_in(source)] == found


def test_a_term_or_a_form_has_a_longest_length():
    assert Glossary({"a" * 1000: ["b" * 1000]}).terms_in("a" * 1000)
    for forms in ({"a" * 1001: ["b"]}, {"a": ["b", "c" * 1001]}):
        with pytest.raises(NucleusError, match="1,001 characters, above the limit of 1,000"):
            Glossary(forms)


@pytest.mark.parametrize(
    ("text", "is_banned", "is_pending"),
    [
        ("the city ofParis.", True, False),
        ("the city OFParis is", True, False),
        ("ParisIs", True, False),
        ("inNewYork now", True, False),
        ("an IPHONE or", True, False),
        ("the city ofParis", False, True),
        ("ParisA", False, False),
        ("a Parisian comparison", False, False),
    ],
)
def test_a_change_of_case_begins_a_banned_word(text, is_banned, is_pending):
    verdict = Requirements([], Phrases(["Paris", "New York", "iPhone"], any_case=True)).judge((), text, is_whole=False)
    assert (bool(verdict.fault), verdict.is_pending) == (is_banned, is_pending)


def test_a_second_stand_in_must_grow_as_a_banned_word_must():
    """Otherwise the search would go on from it, and have every word of the vocabulary vetoed in turn."""
    judge = Requirements([Required("{name}", ["X1"], [(4,)], is_unique=True)], None).judge
    verdicts = [judge((), text, is_whole=False) for text in ("a X1", "X1 X1", "X1 X12", "X1 X1 a")]
    assert [(bool(one.fault), one.is_pending) for one in verdicts] == [(0, 0), (0, 1), (0, 0), (1, 0)]


def test_an_escape_in_a_stop_is_found_as_meant_and_as_typed():
    stops = Stops([r"\n\n", r"\text"])
    assert [stops.cut(text) for text in ("a\nb\n\nc", r"a\n\nb", r"a \text{b}")] == ["a\nb", "a", "a "]
    assert stops.settled("a\nb\\") == "a\nb"
