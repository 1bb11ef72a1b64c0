"""fairseq's own flags keep their meaning under every search."""

import shutil

import pytest

from fairseq_nucleus.backports import zip
from tests.support import tiny
from tests.support.commands import generate

# With these settings each search is beam search, so stock fairseq says what is right.
AS_BEAM = ["beam", "p-exact --search-p 1", "dynamic-beam --search-p 1", "penalty --repetition-penalty 1"]
SEARCHES = [
    "beam",
    "p-exact --search-p 0.95",
    "dynamic-beam --search-p 0.95",
    "penalty --repetition-penalty 1.2",
]


@pytest.fixture(scope="module")
def lm(toy):
    return tiny.checkpoint(toy.text / "lm.pt", toy.data, tiny.LANGUAGE_MODEL)


def scores(result):
    return [float(line[0]) for lines in result.lines("H").values() for line in lines]


@pytest.mark.parametrize(
    "flags",
    [
        "--lenpen 0.3",
        "--min-len 6 --max-len-b 7",
        "--max-len-a 0.5 --max-len-b 1 --batch-size 1",
        "--unkpen -12 --max-len-b 9",
        "--temperature 2",
        "--lm-weight 0.4 --lm-path",
        "--unnormalized",
    ],
)
def test_equal_to_stock(trained, lm, flags):
    arguments = (*trained, "--nbest 3", flags, *([lm] if "--lm-path" in flags else []))
    stock = generate(*arguments)
    assert scores(stock) != pytest.approx(scores(generate(*trained, "--nbest 3")), abs=1e-3)
    for search in AS_BEAM:
        ours = generate(*arguments, "--search", search)
        assert ours.texts() == stock.texts()
        assert scores(ours) == pytest.approx(scores(stock), abs=1e-3)


@pytest.mark.parametrize("search", SEARCHES)
def test_prefixes_of_mixed_length_some_holding_eos(toy, trained, search):
    references = [line.split() for line in (toy.text / "test.fr").read_text().splitlines()]
    assert min(map(len, references)) < 3 < max(map(len, references))
    for i, texts in generate(*trained, "--prefix-size 3 --nbest 4 --search", search).texts().items():
        assert len(set(texts)) == len(texts)
        assert all(text.split()[:3] == references[i][:3] for text in texts)


@pytest.mark.parametrize("search", SEARCHES)
def test_no_word_repeats_when_blocked(trained, search):
    def repeats(*flags):
        outputs = [texts[0].split() for texts in generate(*trained, *flags, "--search", search).texts().values()]
        return any(len(set(words)) < len(words) for words in outputs)

    assert repeats("--min-len 12 --max-len-b 14")
    assert not repeats("--min-len 12 --max-len-b 14 --no-repeat-ngram-size 1")


@pytest.mark.parametrize("architecture", [tiny.TRANSFORMER, tiny.OTHER_ARCHITECTURES["lstm"]])
def test_alignments_equal_stocks(toy, architecture, tmp_path):
    model = (
        toy.data,
        "--max-len-b 6 --nbest 2 --path",
        tiny.checkpoint(tmp_path / "m.pt", toy.data, architecture),
    )
    hard = generate(*model, "--print-alignment --batch-size 1").texts("A")
    assert len(hard) == tiny.TEST_LINES
    for search in AS_BEAM:
        assert generate(*model, "--print-alignment --search", search).texts("A") == hard

    def soft(*flags):
        lines = generate(*model, "--print-alignment soft", *flags).texts("A").values()
        return [float(weight) for line in lines for weight in line[0].replace(",", " ").split()]

    assert soft("--search beam") == pytest.approx(soft("--batch-size 1"), abs=1e-4)


@pytest.mark.parametrize("search", SEARCHES)
def test_replace_unk_copies_or_looks_up_the_aligned_word(toy, trained, search, tmp_path):
    for language in ("en", "fr"):
        shutil.copy(toy.data / f"dict.{language}.txt", tmp_path)
        shutil.copy(toy.text / f"test.{language}", tmp_path / f"test.en-fr.{language}")
    (tmp_path / "lexicon").write_text("".join(f"{word} {word}!\n" for word in tiny.NUMBERS))
    arguments = (tmp_path, *trained[1:], "--dataset-impl raw --unkpen -30 --max-len-b 4 --search", search)
    plain = generate(*arguments, "--print-alignment")
    copied, looked_up = (
        generate(*arguments, "--replace-unk"),
        generate(*arguments, "--replace-unk", tmp_path / "lexicon"),
    )
    assert any("<unk>" in texts[0] for texts in plain.texts().values())
    for i, (text,) in plain.texts().items():
        source = plain.texts("S")[i][0].split()
        aligned = [source[int(pair.split("-")[0])] for pair in plain.texts("A")[i][0].split()]
        for result, mark in ((copied, ""), (looked_up, "!")):
            expected = [
                new + mark if word == "<unk>" else word for word, new in zip(text.split(), aligned, strict=True)
            ]
            assert result.texts()[i] == [" ".join(expected)]


@pytest.mark.parametrize("search", SEARCHES)
def test_results_path_and_quiet(trained, search, tmp_path):
    results = tmp_path / "results"
    printed = generate(*trained, "--search", search, "--results-path", results, "--search-trace", results / "trace")
    assert printed.texts() == {}
    assert (results / "generate-test.txt").read_text().count("\nH-") == tiny.TEST_LINES
    quiet = generate(*trained, "--quiet --search", search)
    assert quiet.texts() == {}
    assert quiet.last_line == (results / "generate-test.txt").read_text().splitlines()[-1]


def test_force_bos_applies_to_stock_search_too(trained):
    forced = generate(*trained, "--force-bos --max-len-b 9")
    assert scores(forced) != pytest.approx(scores(generate(*trained, "--max-len-b 9")), abs=0.1)
    assert scores(generate(*trained, "--force-bos --max-len-b 9 --search beam")) == pytest.approx(
        scores(forced), abs=1e-3
    )
