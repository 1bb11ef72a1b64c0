"""One decoder, used by threads or fed by a slow pipe."""

from concurrent.futures import ThreadPoolExecutor

from fairseq_nucleus import TextDecoder
from tests.support import tiny
from tests.support.builds import without_notice
from tests.support.commands import start_nucleus


def test_threads_get_their_own_results(download):
    decoder = TextDecoder(download, search="dynamic-beam", quiet=True, buffer_size=2)
    words = list(tiny.NUMBERS) * 10
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda word: decoder([word, f"{word} two", "ten"]), words))
    assert found == [[tiny.NUMBERS[word], f"{tiny.NUMBERS[word]} deux", "dix"] for word in words]


def test_a_piped_line_is_answered_before_the_next_one_comes(download):
    with start_nucleus("decode", download, "--quiet") as process:
        for line, answer in ((b"one two\n", b"un deux\n"), (b"\n", b"\n"), (b"ten\n", b"dix\n")):
            process.stdin.write(line)
            process.stdin.flush()
            assert process.stdout.readline() == answer
        rest, log = process.communicate()
    assert (rest, without_notice(log.decode())) == (b"", "")
