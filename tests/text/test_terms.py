"""Terms take the place of the words that translated their source."""

from unittest import mock

import pytest

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.metrics.phrases import Glossary
from fairseq_nucleus.text import terms
from fairseq_nucleus.text.agreement import Choice, likeliest, without_article
from fairseq_nucleus.text.pipeline import Pipeline
from fairseq_nucleus.text.work import FailedTry

TO_FRENCH = "translate English to French: "
BOAT = "The boat is red."


@pytest.fixture(scope="module")
def decoder(t5_small):
    return TextDecoder(t5_small, source_prefix=TO_FRENCH, search="dynamic-beam", quiet=True)


@pytest.fixture
def copies_nothing():
    """As with a model that has read only one language in its sources, the forms have to be spliced in."""
    with mock.patch.object(terms.Pipeline, "reworded", side_effect=FailedTry):
        yield


@pytest.mark.hub
def test_a_term_takes_its_place_and_the_rest_survives(decoder):
    glossary = {
        "file": "dossier numérique",
        "meeting": "point d'équipe",
        "down jacket": "doudoune",
        "stuff sack": "sac de rangement",
        "Save": "Enregistrer",
    }
    expected = {
        "Open the file and read it.": "Ouvrir le dossier numérique et le lire.",
        "The meeting starts at nine.": "Le point d'équipe commence à neuf.",
        "Warm down jacket with a hood, two zipped pockets and a stuff sack.": (
            "Doudoune chaude avec un capuchon, deux poches zipped et un sac de rangement."
        ),
        "Save": "Enregistrer",
    }
    found = decoder(list(expected), glossary=glossary, output_format="jsonl")
    assert [record["text"] for record in found] == list(expected.values())
    assert [(one["warnings"], one["trace"]["guided"], one["trace"]["unmet"]) for one in found] == [([], True, [])] * 4


@pytest.mark.hub
def test_german_words_agree_with_the_term(decoder):
    settings = {"source_prefix": "translate English to German: ", "glossary": {"car": "Wagen"}}
    assert decoder(["The car is red."], **settings) == ["Der Wagen ist rot."]


@pytest.mark.hub
@pytest.mark.usefixtures("copies_nothing")
def test_a_spliced_term_gets_its_article_and_one_without_a_place_is_flagged(decoder):
    glossary = {"boat": "embarcation", "storm": "coup de tabac", "roof": "toiture", "cheap": "abordable"}
    lines = [
        BOAT,
        "We stayed because of the storm.",
        "Wind damaged the roof.",
        "This is a cheap hotel near the station.",
    ]
    *placed, lacking = decoder(lines, glossary=glossary, no_mending=True, output_format="jsonl")
    assert placed[0]["text"] == "L'embarcation est rouge."
    assert placed[1]["text"].endswith(" du coup de tabac.")
    assert placed[2]["text"].endswith(" la toiture.")
    assert (lacking["text"], lacking["trace"]["unmet"]) == ("L'hôtel est situé à proximité de la gare.", ["cheap"])
    assert {"kind": "term", "detail": "it lacks 'abordable', for 'cheap'"} in lacking["warnings"]


@pytest.mark.hub
def test_terms_go_with_the_other_controls(decoder):
    glossary = {"boat": ["navire", "voilier"]}
    line = "The <b>boat</b> of {boat} is red."
    assert decoder([line], glossary=glossary, ban=["navire"]) == ["Le <b>voilier</b> de {boat} est rouge."]
    assert decoder([BOAT], glossary=glossary, target_prefix="Ce") == ["Ce navire est rouge."]
    assert decoder([BOAT], glossary=glossary, target_prefix="Le bateau") == ["Le bateau est rouge."]
    assert "".join(decoder.stream(BOAT, glossary=glossary)) == "Le navire est rouge."
    assert decoder([BOAT], glossary={"boat": "œuvre"}) == ["L'œuvre est rouge."]  # The model lacks œ.


@pytest.mark.hub
def test_a_term_is_linked_to_its_source_for_tags_and_words(decoder):
    line, glossary = "The <b>meeting</b> starts at nine.", {"meeting": "point d'équipe"}
    (found,) = decoder([line], glossary=glossary, words=True, output_format="jsonl")
    assert found["text"] == "Le <b>point d'équipe</b> commence à neuf."
    assert [line[slice(*word["source"])] for word in found["words"][1:5]] == ["meeting"] * 4


@pytest.mark.hub
def test_each_of_the_n_best_has_the_term_and_the_score_of_its_real_source(decoder):
    (found,) = decoder([BOAT], glossary={"boat": "voilier"}, search="beam", beam=3, nbest=3, output_format="jsonl")
    texts = [entry["text"] for entry in found["nbest"]]
    assert (texts[0], len({text for text in texts if "voilier" in text})) == ("Le voilier est rouge.", 3)
    (forced,) = decoder([BOAT], target_prefix=texts[0], output_format="jsonl")
    assert (found["score"], found["nbest"][0]["token_ids"]) == (
        pytest.approx(forced["score"], abs=1e-3),
        forced["nbest"][0]["token_ids"],
    )


@pytest.mark.hub
def test_the_reranker_scores_the_texts_that_have_the_term(decoder, copies_nothing, tmp_path):
    (tmp_path / "w").write_text('{"weights": {"model_score": 0.01, "length": 1}, "nbest": 4}')
    settings = {"search": "beam", "rerank": tmp_path / "w", "output_format": "jsonl"}
    (found,) = decoder([BOAT], glossary={"boat": "bateau à voile"}, **settings)
    lengths = [len(entry["text"].split()) for entry in found["nbest"] if "bateau à voile" in entry["text"]]
    assert [entry["scores"]["length"] for entry in found["nbest"]] == lengths == sorted(lengths, reverse=True)
    assert len(set(lengths)) > 1


def test_a_language_models_choice_counts_the_last_token_of_each_option(gpt2):
    pipeline = Pipeline.open(gpt2.folder, {"prompt_template": "Translate: {source}"}, for_text=True)
    source, options = pipeline.encoder()(Line("The boat")), ["le bateau", "la barque"]
    need = next(likeliest(pipeline, source, "", [Choice((0, 0), options, "")]))
    assert [
        pipeline.conventions.text_of(pipeline.conventions.target.dictionary.string(one)) for one in need.targets
    ] == options


@pytest.mark.hub
def test_any_number_of_terms_takes_one_more_search(decoder):
    nouns = {"boat": "voilier", "car": "bagnole", "house": "pavillon", "book": "bouquin", "dog": "molosse"}
    nouns.update(shop="échoppe", phone="portable", bicycle="biclou")
    line = "We saw " + ", ".join(f"a {noun}" for noun in nouns) + "."
    with mock.patch.object(terms.Pipeline, "request", autospec=True, side_effect=terms.Pipeline.request) as requests:
        (found,) = decoder([line], glossary=nouns, no_mending=True)
    assert ([word for word in found.replace(",", "").rstrip(".").split() if word in nouns.values()]) == [
        *nouns.values()
    ]
    assert requests.call_count == 2


def test_a_terms_span_is_in_the_source_as_it_is_written():
    source = "The ship\N{RIGHT SINGLE QUOTATION MARK}s log, the ship &apos;s  log和ﬁlet"
    found = Glossary({"ship's log": ["journal"], "filet": ["net"]}).occurrences_in(source)
    assert [source[slice(*span)] for _, span in found] == [source[4:14], "ship &apos;s  log", "ﬁlet"]


@pytest.mark.parametrize(
    ("language", "words", "noun"),
    [("fr", "de l'eau", "eau"), ("fr", "lait", "lait"), ("de", "Die Bude", "Bude"), ("fi", "a b", "a b")],
)
def test_an_article_is_no_part_of_the_words_that_are_replaced(language, words, noun):
    assert words[slice(*without_article(language, words, (0, len(words))))] == noun
