import pytest

ARTICLE = "The council voted to repair the bridge. It was closed in March. A ferry will run until the work is done."


@pytest.fixture
def entailment():
    pytest.importorskip("transformers")
    return pytest.importorskip("nucleus_scripts.entailment")


def test_each_sentence_is_judged_against_those_that_cover_it(entailment, monkeypatch):
    asked = []
    monkeypatch.setattr(entailment, "entailment", lambda *pair: asked.append(pair) or float("ferry" in pair[1]))
    summary = "A ferry will run. Council closed in March."
    assert entailment.supported([ARTICLE, ARTICLE], [summary, ""]) == [50, 0]
    assert asked == [
        ("A ferry will run until the work is done.", "A ferry will run."),
        ("The council voted to repair the bridge. It was closed in March.", "Council closed in March."),
    ]
