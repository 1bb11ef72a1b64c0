"""Paired tags go back around the words that translate their content."""

import random
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np
import pytest

from fairseq_nucleus import decode
from fairseq_nucleus.alignment.links import WordAlignment
from fairseq_nucleus.alignment.spans import Segmented
from fairseq_nucleus.text.markup import Markup, paired_names
from fairseq_nucleus.text.placeholders import usual_spans, word_spans
from fairseq_nucleus.text.splitting import SentenceSplitter
from tests.support.caps import capped

TO_GERMAN = {"source_prefix": "translate English to German: "}


def markup_of(text):
    paired = paired_names(text)
    return None if paired is None else Markup.of(text, paired)


@pytest.mark.hub
def test_tags_are_around_the_right_words(to_french):
    expected = {
        "Read the <b>manual</b> first.": "Lisez le <b>manuel</b> d'abord.",
        "The <i>old bridge</i> is closed.": "L'<i>ancien pont</i> est fermé.",
        'Run <code>ls &amp;&amp; pwd</code> in the <a href="?a=1&amp;b=2">red <b>terminal</b> window</a>.': (
            'Exécutez <code>ls &amp;&amp; pwd</code> dans la <a href="?a=1&amp;b=2">fenêtre <b>terminale</b> rouge</a>.'
        ),
        "Click <b>Save. Then close</b> the window.": "Cliquez sur <b>Enregistrer. Fermez ensuite</b> la fenêtre.",
        "Hello <b>{name}</b>!": "Bonjour <b>{name}</b>!",
        "<ul><li>The door</li><li>The red house</li></ul>": "<ul><li>La porte</li><li>La maison rouge</li></ul>",
    }
    found = to_french(list(expected))
    assert [(one["text"], one["warnings"]) for one in found] == [(text, []) for text in expected.values()]
    (german,) = to_french(["She has <u>opened</u> the <b>red</b> door."], **TO_GERMAN)
    assert german["text"] == "Sie hat die <b>rote</b> Tür <u>geöffnet</u>."


@pytest.mark.hub
def test_an_element_whose_content_is_dropped_is_named(to_french):
    (record,) = to_french(["This is a <b>cheap</b> hotel near the station."], no_mending=True)
    assert ("bon marché" in record["text"], record["warnings"][0]["kind"]) == (False, "omitted")
    assert "cheap" in record["warnings"][0]["detail"]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("<b>S</b>ave it", "Save it"),
        ("<m><u>File</u><u>Open</u></m>", "File Open"),
        ("<t>index</t>The end", "index The end"),
        ("<b>Tom &amp; Jerry&#39;s</b> a &lt; b &name; &amp;lt;", "Tom & Jerry's a &lt; b &name; &amp;lt;"),
        ("<b>R&D</b> &amp;", "R&D &amp;"),
        ("a <b></b> <br/> <b>c</b>", "a <b></b> <br/> c"),
        (
            '<b>a</b> <s translate="no">b <s>c</s></s> <ph id="1">%d</ph>',
            'a <s translate="no">b <s>c</s></s> <ph id="1">%d</ph>',
        ),
        ("<b>a <i>b</b> c</i>", None),
        ("<name> is here &amp; there", None),
    ],
)
def test_what_the_model_reads(text, plain):
    markup = markup_of(text)
    assert (markup and markup.plain) == plain


def test_no_sentence_is_cut_within_code_or_runs_past_a_block():
    line = "<p>Type <code>a. B <p>c</code> now</p> <p>It works</p>"
    assert [one.text for one in SentenceSplitter("en")(line) if one.text] == [
        "Type <code>a. B <p>c</code> now",
        "It works",
    ]


def random_markup(draw, names, depth=0):
    parts = []
    for _ in range(draw.randint(1, 3)):
        if depth < 3 and draw.random() < 0.5:
            names.append(name := f"e{len(names)}")
            parts.append(f'<{name} k="a&amp;b">{random_markup(draw, names, depth + 1)}</{name}>')
        else:
            parts.append(draw.choice(["one", "two words", "a, b", "今天", "x &amp; y"]))
    return " ".join(parts)


def nesting(element):
    return element.tag, element.attrib, sorted(map(nesting, element), key=str)


def test_whatever_the_model_writes_and_attends_to_the_result_is_sound():
    draw, placed = random.Random(1), 0
    for _ in range(200):
        source = f"start <b>{random_markup(draw, [])}</b>"
        output = " ".join(draw.choices(["un", "l'eau", "&", "<", "<script>", "c<unk>ur", "]]>", "好", "."], k=40))
        markup = markup_of(source)
        sides = [Segmented(text, word_spans(text), (), None) for text in (markup.plain, output)]
        links = np.random.default_rng(placed).dirichlet([0.2] * len(sides[0].words), len(sides[1].words))
        if (text := markup.put_back(output, WordAlignment(*sides, links))) is not None:
            tree, placed = ElementTree.fromstring(f"<r>{text}</r>"), placed + 1
            assert nesting(tree) == nesting(ElementTree.fromstring(f"<r>{source}</r>"))
            assert "".join(tree.itertext()) == output
            assert all("".join(element.itertext()).strip() for element in tree.iter())
    assert placed > 150


def test_without_an_alignment_tags_have_stand_ins_unless_they_hold_the_whole_sentence(t5):
    settings = {"translates": "yes", "max_new_tokens": 12, "output_format": "jsonl"}
    plain, whole, part = decode(t5.folder, ["The cat sat.", "<p>The cat sat.</p>", "The <b>cat</b> sat."], **settings)
    assert whole["text"] == f"<p>{escape(plain['text'])}</p>"
    assert part["nbest"][0]["token_ids"] != plain["nbest"][0]["token_ids"] or "term" in str(part["warnings"])
    assert ("<b>" in part["text"] and "</b>" in part["text"]) or "it lacks '<" in str(part["warnings"])


def parse_hostile_lines():
    lines = ["<code>" * 15_000, "<b>a " * 9000 + "</b>" * 9000, "<b>a</b> " * 10_000, "<i>" + "&a" * 45_000 + "</i>"]
    return [len(usual_spans(line)) for line in lines], [markup_of(line) is None for line in lines[1:3]]


def test_lines_past_the_limits_take_no_time():
    assert capped(parse_hostile_lines) == ([15_000, 18_000, 20_000, 2], [True, True])
