"""Writes what a release must go on offering and reading. Run it once, on the released commit:

python -m tests.release.record tests/release/COMMIT TOY

TOY is a copy of the folder of the tests' fixture `download`.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import fairseq_nucleus
from fairseq_nucleus.pipeline.journal import Journal
from tests.support import families, hugging_face, tiny
from tests.support.commands import nucleus

from . import cases, programs, surface


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), "utf-8")


def decode(model, flags, output):
    result = nucleus("decode", model, "-i", f"{model}.txt", "--cpu --output-format jsonl -o", output, flags)
    assert result.status == 0, result.text
    records = [json.loads(line) for line in output.read_text("utf-8").splitlines()]
    return {"signature": re.search(r"search:\S+(?=\|version:)", result.text)[0], "records": records}


def rescore(model):
    targets = "toy.fr" if model == "toy" else f"{model}.txt"
    return fairseq_nucleus.rescore(model, f"{model}.txt", targets, cpu=True, **cases.RESCORES[model])


def sweep(out):
    return nucleus("sweep toy --source toy.txt --reference toy.fr --cpu --out", out, cases.SWEEP)


@contextlib.contextmanager
def stopping_after_one_batch():
    def add_then_stop(*arguments, add=Journal.add):
        add(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(Journal, "add", add_then_stop):
        yield


def record(toy, scratch):
    shutil.copytree(toy, "toy")
    bart = {"forced_bos_token_id": 0, "num_beams": 3, "min_length": 8, "max_length": 16, "length_penalty": 2.0}
    for name, options in (("t5", {}), ("bart", bart), ("gpt2", {})):
        getattr(hugging_face, f"save_{name}")(scratch / name, **options)
    families.save_family("nllb", scratch / "nllb")
    for name in ("t5", "bart", "gpt2", "nllb"):
        with contextlib.chdir(scratch):
            assert nucleus("import", name, f"{name}-imported").status == 0
        shutil.move(scratch / f"{name}-imported", name)
    for model, lines in cases.INPUTS.items():
        write_lines(Path(f"{model}.txt"), lines)
    write_lines(Path("toy.fr"), [" ".join(map(tiny.NUMBERS.get, line.split())) for line in cases.NUMBERS])

    runs = [*cases.DECODES, *cases.RESUMES.values()]
    decodes = {f"{model} {flags}": decode(model, flags, scratch / "out") for model, flags in runs}
    Path("decodes.json").write_text(json.dumps(decodes) + "\n")
    Path("rescores.json").write_text(json.dumps({model: rescore(model) for model in cases.RESCORES}) + "\n")
    Path("programs.json").write_text(json.dumps({name: run() for name, run in programs.PROGRAMS.items()}) + "\n")
    for output, (model, flags) in cases.RESUMES.items():
        with stopping_after_one_batch():
            assert nucleus("decode", model, "-i", f"{model}.txt", "--output-format jsonl -o", output, flags).status
    decode("toy", f"{cases.TRACE} --search-trace trace.jsonl", scratch / "out")

    assert sweep("sweep").status == nucleus("report sweep --out", scratch / "report").status == 0
    shutil.copy(scratch / "report/report.md", "report.md")
    shutil.copytree("sweep", "unfinished-sweep", ignore=shutil.ignore_patterns("4-*", "cell.json", "*.txt", "*.jsonl"))

    commands = [*surface.COMMANDS, *surface.SCRIPTS, "fairseq-generate", "fairseq-interactive"]
    offered = {
        "names": {path: surface.describe(path) for path in surface.offered_names()},
        "flags": {command: surface.flags_of(command) for command in commands},
    }
    Path("surface.json").write_text(json.dumps(offered) + "\n")


if __name__ == "__main__":
    destination, toy_model = (Path(name).resolve() for name in sys.argv[1:])
    destination.mkdir()
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(destination):
        record(toy_model, Path(temporary))
