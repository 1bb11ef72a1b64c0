"""Each kind, with functions in the model's place."""

import csv
import io
import json
import random
import re
import shutil
from pathlib import Path

import polib
import pysubs2
import pytest
from lxml import etree, html
from markdown_it import MarkdownIt

from fairseq_nucleus.documents.document import Document
from fairseq_nucleus.documents.kinds import kind_of
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.text import DocumentSettings
from tests.support.commands import run

SAMPLES = Path(__file__).with_name("samples")
NAMES = sorted(path.name for path in SAMPLES.iterdir())
BILINGUAL = ("app.po", "app.xlf", "app2.xliff")
CUE = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,000 --> 00:00:03,000\n{}\n"
XLIFF = '<xliff version="1.2"><file><body><trans-unit id="a">{}</trans-unit></body></file></xliff>'


def opened(path, language="", columns=("title", "text"), **settings):
    columns = columns if path.suffix in (".csv", ".tsv") else ()
    asked = DocumentSettings("paragraphs" if path.suffix == ".txt" else None, columns)
    return Document(path, kind_of(path, None, asked, False), DecodeSettings.read(settings), columns, language)


def translated(document, translate):
    return document.written({line: translate(line) for line in document.places}).decode()


def shouted(line):
    return re.sub(r"<[^<>]*>|&\w+;|([^<&]+)", lambda found: found[0].upper() if found[1] else found[0], line)


@pytest.fixture
def of(tmp_path):
    def document(name, text, **settings):
        (tmp_path / name).write_bytes(text.encode())
        return opened(tmp_path / name, **settings)

    return document


SAVED = {
    "as it is": lambda text: text.encode(),
    "marked, with CRLF": lambda text: re.sub("\r?\n", "\r\n", text).encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saving", SAVED)
@pytest.mark.parametrize("name", NAMES)
def test_a_file_comes_back_as_it_was_saved(name, saving, tmp_path):
    """A catalogue's targets are filled even with copies, so it is the filled one that must come back."""
    text = translated(opened(SAMPLES / name), str) if name in BILINGUAL else (SAMPLES / name).read_bytes().decode()
    (tmp_path / name).write_bytes(data := SAVED[saving](text))
    document = opened(tmp_path / name)
    assert document.written({line: line for line in document.places}) == data


@pytest.mark.parametrize("saving", SAVED)
@pytest.mark.parametrize("name", NAMES)
def test_only_the_text_is_translated_however_the_file_was_saved(name, saving, tmp_path):
    """The expected files have their text in capitals."""
    (tmp_path / name).write_bytes(SAVED[saving]((SAMPLES / name).read_bytes().decode()))
    document, expected = opened(tmp_path / name, "fr"), (SAMPLES.with_name("shouted") / name).read_bytes().decode()
    found = document.written({line: shouted(line) for line in document.places})
    if name == "shop.csv":  # A line break within a translated cell is LF, as Excel writes it.
        found, expected = found.replace(b".\r\n", b".\n"), SAVED[saving](expected).replace(b".\r\n", b".\n")
    assert (found, document.untranslated) == (expected if name == "shop.csv" else SAVED[saving](expected), [])


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (
            "film.srt",
            {
                "The work on the old bridge will take eight months, and nobody knows who will pay for it.": "line 3",
                "It is behind the church.": "line 14",
                "The train leaves in the morning.": "line 21",
                "I have <g1>never</g1> seen Tom &amp; Ann.": "line 26",
                "Thank you.": "line 31",
                "I thought that... ...you were at home.": "line 39",
            },
        ),
        ("talk.vtt", {"Good morning, and welcome to the museum.": "line 11", "The price is < 5 euros.": "line 24"}),
        ("app.po", {"<x1/> has sent you 37 messages.": "line 26, 'msgid'", "1 file was deleted.": "line 30, 'msgid'"}),
        ("app.xlf", {"The <g1>old bridge</g1> is closed to cars &amp; buses.": "line 15, 'empty'"}),
        ("en.json", {"37 files": "line 5, 'files'", "You have <x1/> in your basket.": "line 7, 'cart.summary'"}),
        ("guide.md", {"The shop is closed on Sunday.": "line 17", "A black cat": "line 31"}),
        ("page.html", {"Latest news": "line 11", "We sell <x1/> here.": "line 16", "A black cat": "line 20, 'alt'"}),
        ("letter.txt", {"The work will take eight months. Nobody knows who will pay for it.": "line 4"}),
        ("shop.csv", {"The red door": "line 2, 'title'", "Thank you.": "line 3, 'text'"}),
    ],
)
def test_the_model_gets_whole_sentences_which_are_named_by_their_places(name, lines):
    places = opened(SAMPLES / name).places
    assert {line: places.get(line) for line in lines} == {line: f"{SAMPLES / name}, {at}" for line, at in lines.items()}


def _tags(root):
    return sorted((str(one.tag), one.get("href") or "", one.get("id") or "", len(one.attrib)) for one in root.iter())


def _leaves(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [leaf for one in inner for leaf in _leaves(one)] if inner else [sorted(re.findall("[<{}|]", str(value)))]


def _cues(text):
    cues = pysubs2.SSAFile.from_string(text, keep_html_tags=True)
    return [(cue.start, cue.end, bool(cue.text)) for cue in cues], set(re.findall(r"<[^<>]*>|\{[^{}]*\}", text))


SKELETONS = {  # what another reader finds in a file, apart from its text
    "srt": _cues,
    "vtt": _cues,
    "po": lambda text: [(one.msgid, one.fuzzy, str(one).count("%") % 2) for one in polib.pofile(text)],
    "xlf": lambda text: _tags(etree.fromstring(text.encode())),
    "json": lambda text: _leaves(json.loads(text)),
    "md": lambda text: _tags(html.fromstring(MarkdownIt("js-default", {"html": True}).render(text))),
    "html": lambda text: _tags(html.fromstring(text)),
    "txt": lambda text: text.count("\n\n"),
    "csv": lambda text: [[cell[:1] in "=@+" for cell in row] for row in csv.reader(io.StringIO(text))],
}
JUNK = [
    *"\"'&*_`[]()!#\\~>-=+,;:\n\r\0\x1b\u2028",
    "\n\n",
    "-->",
    "1. ",
    "](x)",
    "&lt;",
    "]]>",
    "~~",
    "===",
    "=SUM(A1)",
]


@pytest.mark.parametrize("name", NAMES)
def test_whatever_the_model_writes_stays_text(name):
    document, draw = opened(SAMPLES / name), random.Random(0)
    skeleton = SKELETONS[name.split(".")[1].replace("xliff", "xlf")]
    expected, used = skeleton(translated(document, shouted)), 0

    def spoiled(line):
        pieces = re.split("(<[^<>]*>| )", line)
        return "".join("".join(draw.choices(JUNK, k=draw.choice([0, 0, 1, 2]))) + one for one in [*pieces, ""])

    for _ in range(30):
        text = translated(document, spoiled)
        used += len(document.places) - len(document.untranslated)
        if not (name in BILINGUAL and document.untranslated):  # It would lack a target.
            assert skeleton(text.replace("%%", "")) == expected, text
    assert used > 15 * len(document.places)


@pytest.mark.parametrize(
    "translation",
    [
        "",
        "Lisez <g1>ceci</g1>.",
        "Lisez <g1>ceci</g1> <x2/> <x2/>.",
        "Lisez </g1>ceci<g1> <x2/>.",
        "Lisez ceci <g1> </g1> <x2/>.",
        "Lisez <g1>ceci</g1> <x2/> <x3/>.",
        "Lisez <g1>ceci</g1> <x2/> &lt;script&gt;.",
        "Lisez <g1>ceci</g1> <x2/> {name}, %s.",
        "Lisez <g1>ceci</g1> <x2/> https://example.org.",
    ],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "Read [this](a.html) in `vi`.\n"),
        ("a.html", "<p>Read <a href=a.html>this</a> in <code>vi</code>."),
        ("a.json", '["Read <0>this</0> in {editor}."]'),
        ("a.po", 'msgid "Read <b>this</b> in %s."\nmsgstr ""\n'),
        ("a.xlf", XLIFF.format('<source>Read <g id="1">this</g> in <x id="2"/>.</source>')),
    ],
)
def test_a_translation_that_loses_or_invents_markup_is_not_used_and_is_named(name, text, translation, of):
    document = of(name, text)
    assert list(document.places) == ["Read <g1>this</g1> in <x2/>."]
    assert translated(document, lambda _: translation) == text
    assert document.untranslated == list(document.places.values())


@pytest.mark.parametrize(
    ("name", "text", "translations", "expected"),
    [
        # Tags may change their order, and literal text may look like ours.
        ("a.md", "*a* [b](c)", {"<g1>a</g1> <g2>b</g2>": "<g2>B</g2> <g1>A</g1>"}, "[B](c) *A*"),
        ("a.md", r"a \<g1> b &lt;x1/>.", {"a <x1/> b <x2/>.": "<x2/> B <x1/>"}, r"&lt;x1/> B \<g1>"),
        ("a.txt", "a <x2/> &amp; b", {"a <x1/> &amp;amp; b": "B &amp;amp; <x1/>"}, "B &amp; <x2/>"),
        ("a.txt", "a &amp; b", {"a &amp; b": "B &amp; c<unk>ur"}, "B &amp; c\ufffdur"),
        # Chinese has no spaces, which Markdown's underscores need.
        ("a.md", "a _b_ c", {"a <g1>b</g1> c": "甲<g1>乙</g1>丙"}, "甲<em>乙</em>丙"),
        ("a.md", "> a  \n> b\n", {"a": "1. A", "b": "# B"}, "> 1\\. A  \n> \\# B\n"),
        ("a.md", "a [b]({{ url }}/c)", {"a <g1>b</g1>": "A <g1>B</g1>"}, "A [B]({{ url }}/c)"),
        (
            "a.md",
            '!!! note "T"\n    a\n\n::: tip\nb\n:::\n',
            {"a": "A", "b": "B"},
            '!!! note "T"\n    A\n\n::: tip\nB\n:::\n',
        ),
        ("a.md", "+++\nt = 1\n+++\n[![a](b)](c)", {"a": "A"}, "+++\nt = 1\n+++\n[![A](b)](c)"),
        ("a.html", "<p translate=no>a <b translate=yes>b</b>", {"b": "B"}, "<p translate=no>a <b translate=yes>B</b>"),
        ("a.html", "<img alt=a>{% if a < b %}b", {"a": 'A "', "b": "B"}, '<img alt="A &quot;">{% if a < b %}B'),
        ("a.html", "<meta charset=latin1>a", {"a": "é"}, "<meta charset=UTF-8>é"),
        # In ICU, a straight apostrophe would quote the placeholder.
        ("a.json", '["of {a}"]', {"of <x1/>": "d'<x1/>"}, '["d\u2019{a}"]'),
        ("a.json", "[\"{n, plural, other {it''s}}\"]", {"it's": "c'est #"}, "[\"{n, plural, other {c'est '#'}}\"]"),
        (
            "a.json",
            '["{n, plural, one {# day}}"]',
            {"1 day": "un jour", "<x1/> day": "<x1/> jour"},
            '["{n, plural, one {# jour}}"]',
        ),
        ("a.json", '["say a"]', {"say a": "dire 'a'"}, """["dire 'a'"]"""),
        # printf takes these in their order.
        ("a.json", '["%s in %s"]', {"<x1/> in <x2/>": "<x2/> a <x1/>"}, '["%s in %s"]'),
        ("a.json", '["<b>%s</b> in %s"]', {"<x1/> in <x2/>": "<x2/> a <x1/>"}, '["<b>%s</b> in %s"]'),
        ("a.json", '["%1$s in %2$s"]', {"<x1/> in <x2/>": "<x2/> a <x1/>"}, '["%2$s a %1$s"]'),
        (
            "a.srt",
            CUE.format("We go to", "the sea."),
            {"We go to the sea.": "我们去海边。"},
            CUE.format("我们", "去海边。"),
        ),
        ("a.srt", CUE.format("of\ncourse,", "yes"), {"of course, yes": "Si"}, CUE.format("Si", "Si")),
        (
            "a.srt",
            CUE.format("aa <b>bb</b>", "cc dd"),
            {"aa <g1>bb</g1> cc dd": "AA <g1>BB CC</g1> DD"},
            CUE.format("AA <b>BB</b>", "<b>CC</b> DD"),
        ),
        (
            "a.srt",
            CUE.format("a <i>b\nc</i>", "d"),
            {"a <g1>b c</g1> d": "A <g1>B C</g1> D"},
            CUE.format("A <i>B</i>\n<i>C</i>", "D"),
        ),
        ("a.tsv", 'title\ttext\tn\n"Hi," I said\ta\t"1', {'"Hi," I said': "B", "a": "A"}, 'title\ttext\tn\nB\tA\t"1'),
        ("a.csv", "sep=;\ntitle;text\na;b\n\n", {"a": "=A()", "b": "B;"}, 'sep=;\ntitle;text\n\'=A();"B;"\n\n'),
    ],
)
def test_cases(name, text, translations, expected, of):
    document = of(name, text)
    assert list(document.places) == list(translations)
    assert translated(document, translations.get) == expected


def test_keep_fields_adds_a_column_for_each(of):
    document = of("a.csv", "title,text,n\r\na,b\r\n", keep_fields=True, output_field="fr")
    assert translated(document, str.upper) == "title,text,n,title_fr,text_fr\r\na,b,,A,B\r\n"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("nplurals=1; plural=0;", ["%d files:37"]),
        ("nplurals=INTEGER; plural=EXPRESSION;", ["One file:", "%d files:37"]),
        (
            "nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2;",
            ["%d files:101", "%d files:23", "%d files:37"],
        ),
    ],
)
def test_each_plural_form_is_translated_with_a_number_that_takes_it(rule, expected, of):
    slots = "".join(f'msgstr[{form}] ""\n' for form in range(len(expected)))
    text = f'msgid ""\nmsgstr "Plural-Forms: {rule}\\n"\n\nmsgid "One file"\nmsgid_plural "%d files"\n{slots}'
    document = of("a.pot", text)
    lines = [line for line in document.places if "<" not in line]
    (entry,) = polib.pofile(translated(document, str))
    numbers = ["".join(filter(str.isdigit, line)) for line in lines]
    assert [f"{form}:{number}" for form, number in zip(entry.msgstr_plural.values(), numbers)] == expected


@pytest.mark.skipif(not shutil.which("msginit"), reason="gettext's tools are missing")
def test_gettexts_own_tools_make_the_input_and_accept_the_output(tmp_path):
    source = r'printf(ngettext("%d day", "%d days", n)); printf(gettext("%zu of \"%.*s\"\n")); gettext("Ring\a");'
    (tmp_path / "a.c").write_text(source)
    for command in "xgettext -o a.pot a.c", "msginit --no-translator -l pl -i a.pot -o a.po":
        assert run(command, cwd=tmp_path, env={"LC_ALL": "C"}).status == 0
    document = opened(tmp_path / "a.po", "pl")
    (tmp_path / "b.po").write_text(translated(document, lambda line: f"{line} ż 5 % d"), "utf-8")
    assert run("msgfmt --check-format --use-fuzzy -o b.mo b.po", cwd=tmp_path).status == 0
    assert run("msgmerge -o c.po b.po a.pot", cwd=tmp_path).status == 0
    merged = (tmp_path / "c.po").read_text("utf-8")
    assert [(one.msgstr or one.msgstr_plural.get(2), one.fuzzy) for one in polib.pofile(merged)] == [
        ("%d days ż 5 %% d", True),
        ('%zu of "%.*s" ż 5 %% d\n', True),
        (None, False),
    ]
    assert len(document.untranslated) == 1
