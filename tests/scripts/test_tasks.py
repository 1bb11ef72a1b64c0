import io
import json
import shutil
import sys
import tarfile

import pyarrow
import pyarrow.parquet
import pytest

from fairseq_nucleus.errors import InputError
from nucleus_scripts.tasks import iwslt14, xsum
from nucleus_scripts.tasks.downloads import obtain
from tests.support import tiny
from tests.support.commands import ROOT, call, run
from tests.support.sweeps import outputs, summary

ONE_CELL = "--grid beam=5 --limit 3"


def pack(path, files):
    """A value is a file's text, or the `TarInfo` fields of a link."""
    with tarfile.open(path, "w:bz2" if path.suffix == ".bz2" else "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname, content = *content, ""
            data = content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def segments(lines):
    body = "".join(f'<seg id="{number}"> {line} </seg>\n' for number, line in enumerate(lines, 1))
    return f'<doc docid="1">\n<title>Not a segment</title>\n{body}</doc>\n'


def iwslt_archive(path, pairs):
    files = {}
    for side, language in enumerate(iwslt14.LANGUAGES):
        head = "<url>x</url>\n<keywords>a, b</keywords>\n<talkid>1</talkid>\n<title>Title</title>\n"
        files[f"de-en/train.tags.de-en.{language}"] = head + "".join(pair[side] + "\n" for pair in pairs)
        for number, name in enumerate(iwslt14.TEST_SETS):
            line = (f"Teil {number} & Schluss.", f"It\u2019s part {number}. The end.")[side]
            files[f"de-en/IWSLT14.{name}.de-en.{language}.xml"] = segments([line])
    return pack(path, files)


def script(name, *flags, **environment):
    return run(ROOT / "scripts" / f"{name}.sh", *flags, env={"PYTHON": sys.executable, **environment})


def prepare(task, work, *flags):
    return call("nucleus_scripts.tasks.__main__", "main", task, work, *flags)


def test_a_download_appears_whole_or_not_at_all_and_only_once(server, tmp_path):
    pack(server.folder / "a.tgz", {"top/inner/file": "content"})
    (server.folder / "login.tgz").write_text("<html>Please sign in</html>")
    store, address = tmp_path / "store", f"{server.address}/a.tgz"
    for name, message in (
        ("absent.tgz", "cannot download .*absent.tgz: File not found"),
        ("login.tgz", "not give a tar"),
    ):
        with pytest.raises(InputError, match=message):
            obtain(f"{server.address}/{name}", store)
    server.most_bytes = 20
    with pytest.raises(InputError, match="ended after 20 of"):
        obtain(address, store)
    assert not list(store.iterdir())
    server.most_bytes = -1
    assert (obtain(address, store) / "inner/file").read_text() == "content"
    assert obtain(address, store).name == "top"
    assert server.served.count("/a.tgz") == 2


@pytest.mark.parametrize("kind", ["parent", "absolute", "symbolic link", "hard link", "cut short"])
def test_a_bad_archive_leaves_nothing(tmp_path, kind):
    outside = tmp_path / "outside"
    bad = {
        "parent": {"top/../../../../outside": "x"},
        "absolute": {str(outside): "x"},
        "symbolic link": {"top/link": (tarfile.SYMTYPE, str(tmp_path)), "top/link/outside": "x"},
        "hard link": {"top/link": (tarfile.LNKTYPE, str(outside))},
        "cut short": {"top/large": "".join(map(str, range(20000)))},
    }
    archive = pack(tmp_path / "a.tgz", {"top/fine": "x", **bad[kind]})
    if kind == "cut short":
        archive.write_bytes(archive.read_bytes()[:-9000])
    with pytest.raises(InputError, match="cannot unpack" if kind == "cut short" else "a link or a path outside"):
        obtain(str(archive), tmp_path / "store")
    assert not outside.exists()
    assert not list((tmp_path / "store").iterdir())


def test_iwslt_follows_fairseqs_recipe(tmp_path):
    removed = [("eins zwei", "one two three four"), ("", "alone"), ("w " * 176, "w " * 176)]
    borderline = [("eins zwei", "one two three"), ("w " * 175, "w " * 175)]
    pairs = [*removed, *borderline, *((f'Satz "{n}"!', f'Line "{n}"!') for n in range(4, 48))]
    data = "--data", iwslt_archive(tmp_path / "de-en.tgz", pairs)
    assert "removed 3 of 50 training pairs" in prepare("iwslt14", tmp_path, *data).text
    text = {path.name: path.read_text().splitlines() for path in tmp_path.glob("text/*.[de][en]")}
    assert text["valid.en"] == ['line " 23 " !', 'line " 46 " !']
    assert (len(text["train.de"]), text["train.de"][:2]) == (45, ["title", "eins zwei"])
    assert text["train.chars.de"][1] == "▁ e i n s ▁ z w e i"
    assert text["test.en"] == [f"it 's part {number} . the end ." for number in range(5)]
    assert text["test.de"][0] == "teil 0 & schluss ."
    assert prepare("iwslt14", tmp_path, *data).last_line.endswith("is up to date")

    folder = shutil.copytree(obtain(str(data[1]), tmp_path / "downloads"), tmp_path / "shifted")
    german = folder / "train.tags.de-en.de"
    german.write_text("\n".join(reversed(german.read_text().splitlines())))
    assert "out of step at line 1" in prepare("iwslt14", tmp_path, "--data", folder).refusal()
    assert (tmp_path / "text/valid.en").read_text().splitlines() == text["valid.en"]


@pytest.mark.parametrize("name", ["test.parquet", "test.jsonl"])
def test_xsum_says_what_each_filter_removed(tmp_path, capsys, name):
    sizes = [(800, 200), (801, 1), (801, 800), (800, 201), (8, 2), (8, 3), (0, 1)]
    rows = [{"document": "word\n" * document, "summary": "word " * summary, "id": "1"} for document, summary in sizes]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "test.parquet")
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + "\n")
    xsum.prepare(tmp_path / name, tmp_path, str.split)
    assert capsys.readouterr().out.splitlines()[:2] == [
        "of 7 pairs, removed 2 with a source over 800 tokens",
        "then removed 3 with a summary over 25% of its source's length",
    ]
    assert [len(line.split()) for line in (tmp_path / "test.document").read_text().splitlines()] == [800, 8]
    (tmp_path / name).write_text('{"text": "a"}\n')
    with pytest.raises(InputError, match="document"):
        xsum.prepare(tmp_path / name, tmp_path, str.split)


@pytest.mark.slow
def test_wmt14_from_downloads_to_the_report(server, download, toy, tmp_path):
    lines = {language: (toy.text / f"test.{language}").read_text().splitlines() for language in ("en", "fr")}
    names = {"en": "test-full/newstest2014-fren-src.en.sgm", "fr": "test-full/newstest2014-fren-ref.fr.sgm"}
    pack(server.folder / "test-full.tgz", {names[language]: segments(lines[language]) for language in names})
    pack(
        server.folder / "model.tar.bz2", {f"wmt14.en-fr/{path.name}": path.read_bytes() for path in download.iterdir()}
    )
    addresses = f"--data {server.address}/test-full.tgz --model={server.address}/model.tar.bz2"
    result = script("wmt14", addresses, ONE_CELL, "--work", tmp_path / "my work")
    assert result.status == 0, result.text[-2000:]
    translations = [" ".join(map(tiny.NUMBERS.get, lines["en"][line].split())) for line in (0, 4, 8)]
    assert outputs(tmp_path / "my work/sweep") == {"beam beam=5": translations}
    assert "# wmt14.en-fr on test.en\n\n3 of 13 lines" in (tmp_path / "my work/sweep/report/report.md").read_text()


@pytest.mark.slow
def test_iwslt14_trains_once_and_sets_limits_for_characters(tmp_path):
    archive = iwslt_archive(tmp_path / "de-en.tgz", [(f"Teil {n}.", f"Part {n}.") for n in range(50)])
    flags = "--small --limit 3 --engine loaded --data", archive, "--work", tmp_path
    training = f"{tiny.SIZES} --max-update 2 --cpu"
    result = script("iwslt14", ONE_CELL, *flags, TRAIN_FLAGS=training)
    assert result.status == 0, result.text[-2000:]
    assert "done training" in result.text
    assert "|max-len:2x+100|" in summary(tmp_path / "sweep", "beam beam=5")["signature"]
    assert "3 of 5 lines" in (tmp_path / "sweep/report/report.md").read_text()
    again = script("iwslt14", *flags, "--dry-run", TRAIN_FLAGS=training)
    assert [again.table()[cell]["to decode"] for cell in ("beam beam=5", "p-exact p=0.9 beam=160")] == ["0", "3"]
    assert "fairseq_cli.train" not in again.text


@pytest.mark.slow
def test_xsum_ends_with_rouge(bart, tmp_path):
    (tmp_path / "data.jsonl").write_text(json.dumps({"document": "the river rose\nat night", "summary": "wet"}) + "\n")
    flags = "--engine loaded --model", bart.folder, "--data", tmp_path / "data.jsonl", "--work", tmp_path
    assert "ROUGE-2" in script("xsum", ONE_CELL, *flags).table()["beam beam=5"]
    assert "variant:compare-mt" in (tmp_path / "sweep/report/report.html").read_text()


@pytest.mark.parametrize("name", ["wmt14", "iwslt14", "xsum", "webtext"])
def test_help_and_a_missing_value(name):
    assert script(name, "--limit 3 --help").text.startswith(f"Usage: scripts/{name}.sh")
    assert script(name, "--data --limit 3").refusal() == "error: --data needs a value"
