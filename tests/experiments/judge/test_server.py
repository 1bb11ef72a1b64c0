"""A judge behind an OpenAI-compatible address, through the official client."""

import itertools
import json
import time
from pathlib import Path

import pytest

from fairseq_nucleus.experiments.judge.tally import wilson
from tests.support.commands import nucleus
from tests.support.judges import Trickle, chat_server, fair, fairly

QUESTIONS = 2 * (10 + 12)  # both orders of the unequal pairs, and of the control pairs


def counts(printed):
    row = printed.table()["theirs"]
    return [int(row[name]) for name in ("wins", "losses", "ties", "invalid")]


def test_a_fair_judge_is_asked_in_both_orders_and_only_once(files, server):
    printed = nucleus("judge", files, server.flags)
    row = printed.table()["theirs"]
    assert (counts(printed), row["share"], row["order changed"]) == ([6, 3, 3, 0], "62.5", "0 of 10")
    assert "served preferred a text to its shuffled words in 12 of 12 control pairs." in printed.text
    asked = [request["messages"][0]["content"] for request in server.requests]
    assert len(set(asked)) == len(asked) == QUESTIONS
    assert sum("prompt 3 {a}\n" in text and "seven 3\n" in text and "東京 3 !" in text for text in asked) == 2
    assert {key for request in server.requests for key in request} == {"model", "messages", "temperature"}

    (judgement,) = json.loads(nucleus("judge", files, server.flags, "--format json").text)["judgements"]
    assert (judgement["can_judge"], judgement["tallies"][0]["share"]) == (True, 62.5)
    assert counts(nucleus("judge", files, server.flags, "--limit 6")) == [3, 2, 1, 0]
    assert sum(counts(nucleus("judge", files, server.flags, "--one-order"))[:2]) == 9
    assert len(server.requests) == QUESTIONS
    nucleus("judge", files, server.flags, "--max-new-tokens 3 --one-order")
    assert [request["max_tokens"] for request in server.requests[QUESTIONS:]] == [3] * (QUESTIONS // 2)


def test_a_judge_that_always_takes_the_first_is_exposed(files, server):
    server.reply = lambda question: "A"
    printed = nucleus("judge", files, server.flags)
    assert (counts(printed), printed.table()["theirs"]["order changed"]) == ([0, 0, 12, 0], "10 of 10")
    assert "CANNOT JUDGE: served preferred a text to its shuffled words in 0 of 12" in printed.text


@pytest.mark.parametrize("nonsense", ["A good story needs both.", ""])
def test_nonsense_is_invalid_and_is_not_bought_again(files, server, nonsense):
    server.reply = lambda question: nonsense if "A:\nŁódź 0 " in question else fairly(question)
    for _ in range(2):
        printed = nucleus("judge", files, server.flags)
        assert (counts(printed), printed.table()["theirs"]["share"]) == ([5, 3, 3, 1], "59.1")
        assert f"1 of {QUESTIONS} answers are no verdict" in printed.text
    assert len(server.requests) == QUESTIONS


def test_rate_limits_and_passing_errors_are_waited_out(files, server):
    faults = itertools.cycle([(429, "{}"), (503, "busy"), None])
    server.reply = lambda question: next(faults) or fairly(question)
    assert counts(nucleus("judge", files, server.flags, "--parallel 1")) == [6, 3, 3, 0]
    assert len(server.requests) == 3 * QUESTIONS


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((429, '{"error": {"message": "no quota"}}'), "no quota"),
        ((500, "\x1b[31m"), r"answered 500: \x1b[31m"),
        ((200, "<html>"), "something else than a chat completion"),
        ((200, '{"error": "overloaded"}'), 'a chat completion: {"error": "overloaded"}'),
    ],
)
def test_a_lasting_fault_stops_the_run_and_the_next_resumes(files, server, fault, cause):
    server.reply = lambda question: fault if len(server.requests) > 10 else fairly(question)
    stopped = nucleus("judge", files, server.flags, "--retries 1")
    assert (stopped.status, cause in stopped.text) == (3, True)
    assert f"10 of {QUESTIONS} answers are kept" in stopped.refusal()
    assert len(server.requests) <= 10 + 2 * 4
    with Path("out/answers.jsonl").open("a") as file:
        file.write('{"question": "cut off by a ki')
    server.reply, server.requests = fairly, []
    for _ in range(2):
        assert counts(nucleus("judge", files, server.flags)) == [6, 3, 3, 0]
        assert len(server.requests) == QUESTIONS - 10


def test_a_refused_question_is_named_and_stops_no_other(files, server):
    server.reply = lambda question: (400, "filtered") if "東京 7 " in question else fairly(question)
    printed = nucleus("judge", files, server.flags, "--format json")
    assert (printed.status, '"invalid": 1' in printed.text) == (3, True)
    assert printed.last_line.strip() == f"line 8, theirs: {server.address} answered 400: filtered"
    server.reply = fairly
    assert counts(nucleus("judge", files, server.flags)) == [6, 3, 3, 0]
    assert len(server.requests) == QUESTIONS + 2


@pytest.mark.parametrize(
    "withheld",
    [
        (200, '{"choices": []}'),
        (400, '{"error": {"code": "content_filter"}}'),
        {"message": None},
        {"message": {"content": None}},
        {"message": {"content": "", "refusal": "I cannot help with that."}},
        {"message": {"content": "A"}, "finish_reason": "content_filter"},
        {"message": {"content": ""}, "finish_reason": "length"},
    ],
)
def test_a_withheld_answer_is_not_kept_and_stops_nothing_even_if_it_is_the_first(files, server, withheld):
    def reply(question):
        first = server.requests[0]["messages"][0]["content"]
        return withheld if question == first else fairly(question)

    server.reply = reply
    printed = nucleus("judge", files, server.flags, "--limit 2")
    assert (printed.status, "the judge refused 1 questions" in printed.text) == (3, True)
    server.reply, server.requests = fairly, []
    assert counts(nucleus("judge", files, server.flags, "--limit 2")) == [1, 1, 0, 0]
    assert len(server.requests) == 1


def test_a_reasoning_model_gets_its_own_limit_and_answers_in_parts(files, server):
    def reply(question):
        if "max_tokens" in server.requests[-1]:
            return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return [{"type": "thinking", "thinking": [{"text": "tie"}]}, {"type": "text", "text": fairly(question)}]

    server.reply = reply
    for _ in range(2):
        assert counts(nucleus("judge", files, server.flags, "--max-new-tokens 900")) == [6, 3, 3, 0]
        assert [request.get("max_completion_tokens") for request in server.requests] == [None] + [900] * QUESTIONS


def test_a_wrong_setting_costs_a_few_requests(files, server):
    server.reply = lambda question: (400, "temperature must be 1")
    assert nucleus("judge", files, server.flags).refusal().endswith("be 1. A reasoning model may need --temperature 1")
    assert len(server.requests) == 5
    assert "needs /v1" in nucleus("judge", files, server.flags.replace("/v1", "")).refusal()
    server.reply = lambda question: (401, "{}")
    assert nucleus("judge", files, server.flags).refusal().endswith("add --api-key-env NAME")
    assert len(server.requests) == 7


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nServer:"], ids=["body", "header"])
def test_a_server_that_trickles_meets_a_deadline_and_is_tried_again(files, server, start):
    server.reply = lambda question: Trickle(start)
    assert "timed out" in nucleus("judge", files, server.flags, "--retries 0 --timeout 0.3").refusal()
    server.reply = lambda question: fairly(question) if server.requests[1:] else Trickle(start)
    server.requests = []
    assert counts(nucleus("judge", files, server.flags, "--limit 2 --timeout 1")) == [1, 1, 0, 0]


def test_a_server_that_is_gone_or_too_slow(files, server):
    with chat_server() as gone:
        pass
    assert f"no answer from {gone.address}" in nucleus("judge", files, gone.flags, "--retries 0").refusal()
    server.reply = lambda question: time.sleep(0.5)
    assert "timed out" in nucleus("judge", files, server.flags, "--retries 0 --timeout 0.05").refusal()


def test_a_question_of_ones_own(files, server):
    Path("question").write_text('Résumé A={a}|B={b}\n{"json": "stays"}\n', "utf-16")
    server.reply = lambda question: f"Réflexion…\n\n**Verdict: {fair(*question.split('|'))}**"
    printed = nucleus("judge", files.replace("--prompt prompts", ""), server.flags, "--judge-prompt question")
    assert counts(printed) == [6, 3, 3, 0]
    assert server.requests[0]["messages"][0]["content"] == 'Résumé A=Łódź 0 !!|B=東京 0 !\n{"json": "stays"}'
    assert "needs {prompt} in --judge-prompt" in nucleus("judge", files, server.flags, "--judge-prompt question").text
    for text, message in (("{a}", "must have {a} and {b}"), ("{a} {b} {source}", "has {source}, but only")):
        Path("question").write_text(text)
        assert message in nucleus("judge", files, server.flags, "--judge-prompt question").refusal()


@pytest.mark.parametrize(("wins", "count"), [(0, 5), (15, 20), (111, 200), (7, 7)])
def test_the_interval_is_scipys(wins, count):
    expected = pytest.importorskip("scipy.stats").binomtest(wins, count).proportion_ci(method="wilson")
    assert wilson(wins, count) == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("{files}", "say who judges"),
        ("{files} {server} --sheet s.csv", "--judge does not go with --sheet"),
        ("{files} {server} --fp16", "--base-url does not go with --fp16"),
        ("{files} --judge m --parallel 2", "--parallel 2 needs --base-url"),
        ("{files} --judge m --base-url localhost:8000", "must be an address such as"),
        ("{files} --sheet s.csv --judge-prompt q", "--judge-prompt q needs --judge"),
        ("{files} --sheet s.csv --format json", "--sheet does not go with --format"),
        ("{files} {server} --cells a b", "needs --sweep"),
        ("{files} {server} --sweep s", "--sweep does not go with --out"),
        ("{files} --filled s.csv", "--filled does not go with --input"),
        ("--out out --filled s.csv --limit 3", "--filled does not go with --limit"),
        ("-i ours --out out {server}", "two or more different systems"),
        ("-i ours ours --out out {server}", "two or more different systems"),
        ("-i ours theirs {server}", "--out FOLDER"),
        ("-i ours theirs --out out {server}", "there are no prompts"),
        ("-i ours theirs --out out --prompt-field p {server}", "--prompt-field p needs --prompt"),
        ("-i ours short --out out {server}", "short has 1 lines, but ours has 12"),
        ("-i ours theirs --out . --sheet s.csv", "--out must be a new folder"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_asked(files, server, flags, message):
    Path("short").write_text("a\n")
    assert message in nucleus("judge", flags.format(files=files, server=server.flags)).refusal()
    assert server.requests == []
