import numpy as np
import pytest
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from tests.support import tiny
from tests.support.commands import generate, interactive

MULTILINGUAL = "--task multilingual_translation --lang-pairs en-fr --encoder-langtok src --decoder-langtok"
SIMPLE_EPOCH = "--task translation_multi_simple_epoch --lang-pairs en-fr --langs en,fr --decoder-langtok"
MBART = "--task translation_from_pretrained_bart --langs en,fr"
# The task's flags, and the model's.
TASKS = {
    "translation": ("", tiny.TRANSFORMER),
    "multilingual": (MULTILINGUAL, f"--arch multilingual_transformer {tiny.SIZES}"),
    "tag as prefix": (SIMPLE_EPOCH, tiny.TRANSFORMER),
    "tag as start": (f"{SIMPLE_EPOCH} --lang-tok-replacing-bos-eos", tiny.TRANSFORMER),
    "mbart": (MBART, f"--arch mbart_base {tiny.SIZES}"),
    **{name: ("", flags) for name, flags in tiny.OTHER_ARCHITECTURES.items()},
}


def assert_searches_work(command, *arguments):
    arguments = (*arguments, "--max-len-b 10 --beam 3")
    stock, greedy = command(*arguments).texts(), command(*arguments, "--beam 1").texts()
    assert stock != greedy
    assert command(*arguments, "--search beam").texts() == stock
    assert command(*arguments, "--search p-exact --search-p 0.001").texts() == greedy
    assert command(*arguments, "--search dynamic-beam --search-p 0.001").texts() == greedy
    assert command(*arguments, "--search penalty --repetition-penalty 3").texts() not in (stock, {})


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.slow
def test_translation_tasks_and_architectures(toy, name, tmp_path):
    task, architecture = TASKS[name]
    languages = "" if name == "multilingual" else "-s en -t fr"  # there, they mean that it is not training
    path = tiny.checkpoint(tmp_path / "model.pt", toy.data, f"{task} {architecture} {languages}")
    assert_searches_work(generate, toy.data, task, "-s en -t fr --path", path)


def test_language_modeling(toy, tmp_path):
    path = tiny.checkpoint(tmp_path / "lm.pt", toy.data, tiny.LANGUAGE_MODEL)
    model = (toy.lm_data, "--task language_modeling --path", path)
    assert_searches_work(interactive, *model, "--buffer-size 5 --batch-size 5 --input", toy.text / "test.fr")
    assert_searches_work(generate, *model, "--sample-break-mode eos")


def test_speech_to_text(toy, tmp_path):
    (tmp_path / "config.yaml").write_text("vocab_filename: dict.txt\ninput_feat_per_channel: 8\n")
    (tmp_path / "dict.txt").write_bytes((toy.data / "dict.txt").read_bytes())
    lines = ["id\taudio\tn_frames\ttgt_text"]
    for i, frames in enumerate((40, 23, 31, 12)):
        np.save(tmp_path / f"{i}.npy", np.random.default_rng(i).normal(size=(frames, 8)).astype(np.float32))
        lines.append(f"{i}\t{tmp_path / f'{i}.npy'}\t{frames}\tun deux")
    (tmp_path / "test.tsv").write_text("\n".join(lines) + "\n")
    flags = f"--task speech_to_text --arch s2t_transformer --conv-channels 16 {tiny.SIZES}"
    model = (
        tmp_path,
        "--task speech_to_text --path",
        tiny.checkpoint(tmp_path / "model.pt", tmp_path, flags),
    )
    assert_searches_work(generate, *model)
    assert "fast path, after the model's own encoder" in generate(*model, "--search beam --max-len-b 2").text


def test_a_non_autoregressive_model_is_refused(toy, tmp_path):
    flags = f"--task translation_lev --arch cmlm_transformer {tiny.SIZES}"
    path = tiny.checkpoint(tmp_path / "model.pt", toy.data, flags)
    message = generate(toy.data, "--task translation_lev --search p-exact --path", path).refusal()
    assert "--search p-exact needs an autoregressive model" in message


class OwnGenerator:
    def build_generator(self, models, args, **unused):
        return SequenceGenerator(models, self.target_dictionary)


@register_task("with_own_generator", dataclass=TranslationConfig)
class WithOwnGenerator(OwnGenerator, TranslationTask):
    pass


@register_task("with_own_class", dataclass=TranslationConfig)
class WithOwnClass(TranslationTask):
    def build_generator(self, models, args, **unused):
        return super().build_generator(models, args, seq_gen_cls=type("Special", (SequenceGenerator,), {}))


@register_task("with_own_step", dataclass=TranslationConfig)
class WithOwnStep(TranslationTask):
    def inference_step(self, generator, models, sample, **unused):
        return SequenceGenerator(models, self.target_dictionary).generate(models, sample)


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("with_own_generator", "the task WithOwnGenerator, which builds its own generator"),
        ("with_own_class", "this task's generator class Special"),
        ("with_own_step", "the task WithOwnStep, which decodes by itself"),
    ],
)
def test_a_task_that_would_ignore_the_search_is_stopped(trained, task, reason):
    assert len(generate(*trained, "--task", task).texts()) == tiny.TEST_LINES
    assert reason in generate(*trained, "--task", task, "--search dynamic-beam").refusal()
