"""`acall` and `astream` give what the plain forms give, and stop with their task."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_nucleus import NucleusError, TextDecoder
from fairseq_nucleus.engine.engine import Engine
from fairseq_nucleus.text.decoding import Decoding
from tests.release.test_promises import assert_kept

TEXT = "one two three four five six"


@pytest.fixture(scope="module")
def decoder(download):
    return TextDecoder(download, beam=1, no_drafts=True, quiet=True)


class Gate:
    """Holds the thread that calls a method, until the event loop opens it. So a blocked loop fails the test."""

    def __init__(self, monkeypatch, owner, name, after=0):
        self.reached, self.opened, self.calls, method = threading.Event(), threading.Event(), [], getattr(owner, name)

        def held(instance, *arguments):
            self.calls.append(instance)
            if len(self.calls) > after:
                self.reached.set()
                assert self.opened.wait(60)
            return method(instance, *arguments)

        monkeypatch.setattr(owner, name, held)

    async def wait(self):
        while not self.reached.is_set():
            await asyncio.sleep(0.001)


def waiting_requests(decoder):
    """Those that the engine still has, once its background thread has nothing left to do."""
    shared = decoder._pipeline.engine
    shared.run_in_background_until(lambda: True).result(60)
    return list(shared._listeners)


async def collected(pieces):
    return [piece async for piece in pieces]


def test_the_results_are_those_of_the_plain_forms(decoder):
    lines, settings = [TEXT, "", "Ten. Two."], {"output_format": "jsonl", "split_sentences": True}

    async def main():
        calls = decoder.acall(lines, **settings), decoder.acall([]), decoder.acall(["ten"], draft=["dix"])
        return await asyncio.gather(*calls, collected(decoder.astream(TEXT)), collected(decoder.astream(" ")))

    records, nothing, drafted, pieces, no_pieces = asyncio.run(main())
    assert_kept(records, decoder(lines, **settings))
    assert (nothing, drafted, no_pieces) == ([], ["dix"], [])
    assert all(pieces)
    assert ["".join(pieces)] == decoder([TEXT])


def test_waiting_calls_need_no_threads_and_share_their_steps(decoder, monkeypatch):
    gate = Gate(monkeypatch, Engine, "step")

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        before = threading.active_count()
        calls = asyncio.gather(*(decoder.acall(["ten"]) for _ in range(30)), collected(decoder.astream("ten")))
        await gate.wait()
        await loop.run_in_executor(None, int)  # The one thread has started them all.
        assert threading.active_count() <= before + 2
        gate.opened.set()
        return await calls

    assert asyncio.run(main()) == [["dix"]] * 31
    assert len(gate.calls) <= 4


@pytest.mark.parametrize("when", ["call", "stream", "between pieces", "before the start"])
def test_cancelling_a_task_takes_its_requests_out_of_the_engine(decoder, monkeypatch, when):
    steps = Gate(monkeypatch, Engine, "step", after=3)
    gate = Gate(monkeypatch, Decoding, "start") if when == "before the start" else steps
    pieces, first = decoder.astream(TEXT, min_len=150), []

    async def work():
        if when not in ("stream", "between pieces"):
            return await decoder.acall([TEXT, "ten"], min_len=150)
        async for piece in pieces:
            first.append(piece)
            await asyncio.sleep(600 if when == "between pieces" else 0)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        task = asyncio.ensure_future(work())
        await gate.wait()
        while when in ("stream", "between pieces") and not first:  # Pieces come before the end.
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        gate.opened.set()
        steps.opened.set()
        assert await loop.run_in_executor(None, waiting_requests, decoder) == []

    asyncio.run(main())
    assert len(steps.calls) == (0 if when == "before the start" else 4)
    assert decoder(["ten"]) == ["dix"]


def test_errors_reach_the_task_that_they_belong_to(decoder, monkeypatch):
    with pytest.raises(NucleusError, match="pass it in a list"):
        asyncio.run(decoder.acall("one"))
    with pytest.raises(NucleusError, match="add --truncate"):
        asyncio.run(collected(decoder.astream("one two", max_source_tokens=2)))
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "step", lambda engine: 1 / 0)
        for work in (decoder.acall(["one"]), collected(decoder.astream("one"))):
            with pytest.raises(ZeroDivisionError):
                asyncio.run(work)
    assert asyncio.run(decoder.acall(["two"])) == ["deux"]
