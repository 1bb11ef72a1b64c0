"""The share of terms that are in their places."""

import pytest

from fairseq_nucleus.metrics.phrases import Glossary
from fairseq_nucleus.metrics.terms import SourceTerms, share_in_place

JACKET = "Warm down jacket with a hood, two zipped pockets and a stuff sack."
FORMS = {
    "file": ["dossier numérique"],
    "meeting": ["point d'équipe"],
    "down jacket": ["doudoune"],
    "stuff sack": ["sac de rangement"],
    "Save": ["Enregistrer"],
    "boat": ["voilier"],
    "delete": ["verwerfen"],
    "tide": ["潮汐"],
}


def scored(source, output, *references):
    return share_in_place([output], [references] if references else [], [SourceTerms(source, terms_in(source))])


def terms_in(source):
    return Glossary(FORMS).terms_in(source)


@pytest.mark.parametrize(
    ("source", "wrong", "right"),
    [
        (
            "Open the file and read it.",
            "Ouvrir le fichier et le lire. Dossier numérique :",
            "Ouvrez le dossier numérique et lisez-le.",
        ),
        (
            "The meeting starts at nine.",
            "La réunion commence à neuf point d'équipe.",
            "Le point d'équipe commence à neuf heures.",
        ),
        (
            JACKET,
            "Doudoune à sac de rangement et de bouchon.",
            "Doudoune chaude avec une capuche, deux poches zippées et un sac de rangement.",
        ),
        ("Save", "Sauvegardez-vous Enregistrer", "Enregistrer"),
        ("A red boat", "Un bateau rouge", "Un voilier rouge"),
        ("The tide is very high in the harbour today.", "今天港口的水位很高。潮汐", "潮汐今天在港口很高。"),
    ],
)
def test_a_term_counts_only_in_its_place(source, wrong, right):
    for references in ([], [right]):
        assert scored(source, wrong, *references) == {"terms": 0}
        assert scored(source, right, *references) == {"terms": 100}


def test_a_reference_shows_another_order_of_words_and_the_signature_counts_the_terms_that_are_present():
    source, output = "You can delete the folder at any time.", "Sie können den Ordner jederzeit verwerfen."
    alone, helped = scored(source, output), scored(source, output, "Der Ordner lässt sich stets verwerfen.")
    assert (alone["terms"], alone.signature) == (0, "terms:1|present:1|nrefs:0")
    assert (helped["terms"], helped.signature) == (100, "terms:1|present:1|nrefs:1")
