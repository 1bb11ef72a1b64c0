"""One decoder, used by threads, by forked processes or for a long time, or fed by a slow pipe."""

import gc
import math
import shlex
import shutil
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from fairseq.data import Dictionary

from fairseq_nucleus import NucleusError, TextDecoder, register_rule
from fairseq_nucleus.engine import beam
from fairseq_nucleus.engine.engine import Engine
from fairseq_nucleus.settings.registry import RULES
from fairseq_nucleus.text.decoding import Decoding
from tests.support import tiny
from tests.support.builds import without_notice
from tests.support.commands import ROOT, python, start_nucleus


def test_threads_get_their_own_results(download):
    decoder = TextDecoder(download, search="dynamic-beam", quiet=True, buffer_size=2)
    words = list(tiny.NUMBERS) * 10
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda word: decoder([word, f"{word} two", "ten"]), words))
    assert found == [[tiny.NUMBERS[word], f"{tiny.NUMBERS[word]} deux", "dix"] for word in words]


@pytest.fixture
def together(monkeypatch):
    """Runs calls in threads, of which none takes a step before all have handed in their lines."""

    def run(*calls):
        barrier, start = threading.Barrier(len(calls), timeout=60), Decoding.start
        with monkeypatch.context() as patch, ThreadPoolExecutor(len(calls)) as threads:
            patch.setattr(Decoding, "start", lambda *args: (start(*args), barrier.wait())[0])
            return [threads.submit(call) for call in calls]

    return run


def test_threads_share_the_steps_whatever_their_settings(download, steps, together):
    decoder, words = TextDecoder(download, quiet=True), list(tiny.NUMBERS)
    futures = together(*(lambda n=n: decoder([f"{words[n]} two"], beam=1, seed=n) for n in range(8)))
    assert [future.result() for future in futures] == [[f"{tiny.NUMBERS[word]} deux"] for word in words[:8]]
    assert list(map(len, steps)) == [8, 8, 8]


def test_one_calls_failure_is_its_own(download, tmp_path, together):
    folder = shutil.copytree(download, tmp_path / "model")
    state, english = torch.load(folder / "model.pt"), Dictionary.load(str(folder / "dict.en.txt"))
    state["model"]["encoder.embed_tokens.weight"][english.index("nine")] = math.nan
    torch.save(state, folder / "model.pt")
    decoder = TextDecoder(folder, quiet=True)
    spoiled, sound = together(lambda: decoder(["one", "nine"]), lambda: decoder(["one two three"]))
    assert "NaN for line 2" in str(spoiled.exception())
    assert sound.result() == ["un deux trois"]
    assert isinstance(decoder.submit("nine").exception(), NucleusError)
    with pytest.raises(NucleusError, match="NaN for line 1"):
        list(decoder.stream("nine"))
    assert decoder(["ten"]) == ["dix"]


@pytest.mark.fails_a_step
def test_a_rule_that_exits_ends_its_own_call_alone(download, together):
    @register_rule("exits")
    class Exits:
        def __init__(self, tgt_dict):
            pass

        def __call__(self, prefix):
            if prefix.length == 1:
                sys.exit("the rule gave up")

    try:
        decoder = TextDecoder(download, quiet=True)
        sound = partial(decoder, ["one two three"])
        first, exiting, last = together(sound, partial(sound, rule="exits"), sound)
    finally:
        del RULES["exits"]
    assert repr(exiting.exception()) == "SystemExit('the rule gave up')"
    assert first.result() == last.result() == sound() == ["un deux trois"]


def test_ctrl_c_in_the_middle_of_a_step_costs_the_other_threads_nothing(download, together, monkeypatch):
    decoder, advance, calls = TextDecoder(download, quiet=True), beam.advance, iter(range(999))

    def interrupted_once(*args):
        advance(*args)
        if next(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(beam, "advance", interrupted_once)
    futures = together(*[lambda: decoder(["one two three"])] * 3)
    assert sum(isinstance(future.exception(), KeyboardInterrupt) for future in futures) == 1
    assert [future.result() for future in futures if not future.exception()] == [["un deux trois"]] * 2


def test_a_short_call_does_not_wait_for_a_long_one(download, together, monkeypatch):
    decoder, ended, step = TextDecoder(download, quiet=True, search_max_rows=10), [], Engine.step

    def noting(engine):
        requests = step(engine)
        ended.extend(request.source_length for request in requests)
        return requests

    monkeypatch.setattr(Engine, "step", noting)
    together(lambda: decoder(["one two"] * 30), lambda: decoder(["ten"]))
    assert ended.index(2) < 4 < len(ended)


FORKING = """
import multiprocessing, sys, threading, torch, fairseq_nucleus
torch.set_num_threads(2)
decoder, lines, stop = fairseq_nucleus.TextDecoder(sys.argv[1], quiet=True), ["one two three"] * 200, threading.Event()
def first(_): return decoder(lines)[0] + " " + decoder.submit("ten", temperature=0.9).result()
def busy():
    while not stop.is_set(): decoder(lines)
print(first(0))
threading.Thread(target=busy).start()
try:
    with multiprocessing.get_context("fork").Pool(2) as pool: print(*pool.map_async(first, range(2)).get(60), sep="\\n")
finally: stop.set()
"""


def test_a_child_decodes_although_another_thread_was_decoding_when_it_forked(download):
    as_after_sklearn = {"OMP_NUM_THREADS": "2", "KMP_INIT_AT_FORK": "FALSE"}
    result = python("-W ignore -c", shlex.quote(FORKING), download, cwd=ROOT, env=as_after_sklearn, timeout=200)
    assert without_notice(result.text) == "un deux trois dix\n" * 3


def test_nothing_of_a_call_is_kept_and_the_weights_go_with_the_decoder(download):
    decoder = TextDecoder(download, quiet=True, beam=1, sampling=True)

    def objects_after(decoder, seeds):
        for seed in seeds:
            decoder(["one"], seed=seed)
            decoder.submit("two").result()
            next(decoder.stream("one two three"))
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(decoder, range(40))
    assert objects_after(decoder, range(40, 100)) - before < 60
    model = weakref.ref(decoder._pipeline.model.networks[0])
    del decoder
    gc.collect()
    assert model() is None


def test_a_piped_line_is_answered_before_the_next_one_comes(download):
    with start_nucleus("decode", download, "--quiet") as process:
        for line, answer in ((b"one two\n", b"un deux\n"), (b"\n", b"\n"), (b"ten\n", b"dix\n")):
            process.stdin.write(line)
            process.stdin.flush()
            assert process.stdout.readline() == answer
        rest, log = process.communicate()
    assert (rest, without_notice(log.decode())) == (b"", "")
