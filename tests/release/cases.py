"""The runs whose results are pinned. Paths are relative to a release's folder, which has those that it could run."""

NUMBERS = ["one two three", "", "ten", "four five six seven eight", "nine nine", "two", "six one", "eight ten five"]
SENTENCES = ["The library opens at nine.", "Déjà vu, </s> and 5 € more!", "the tide"]
PROSE = [
    "The train is late. We will wait here. It is cold.",
    "Hello {name}, your order is ready.",
    "",
    "Deleted by %(user)s. Run `acme init` again.",
    "The library opens at nine.",
    "Thank you. Good night.",
    "- Where is it?",
]
INPUTS = {
    **{"toy": NUMBERS, "t5": SENTENCES, "bart": SENTENCES, "gpt2": SENTENCES, "nllb": SENTENCES},
    "tasks": PROSE,  # T5 with the prefixes and settings of its tasks
    "chat": PROSE,  # a Llama with a chat template, which stores sampling settings
    "uncased": [line.title() for line in NUMBERS],  # the toy, with no capitals in its dictionaries
}
FRENCH = "--source-prefix 'translate English to French: '"

DECODES = [
    ("toy", "--nbest 3"),
    ("toy", "--search dynamic-beam --search-p 0.9 --lenpen 0.5 --temperature 1.5 --unkpen 1 --nbest 2"),
    ("toy", "--search p-exact --search-p 0.95 --beam 16 --unnormalized"),
    ("toy", "--search p-exact --search-scores original --repetition-penalty 1.2 --penalty-window 2"),
    ("toy", "--search penalty --penalty-target-len 5 --penalty-space logits --no-repeat-ngram-size 2"),
    ("toy", "--search contrastive --contrastive-alpha 0.3 --max-len-a 1 --max-len-b 2"),
    ("toy", "--sampling --sampling-topk 3 --beam 2 --seed 4 --max-len-b 9"),
    ("toy", "--print-alignment --force-bos --max-new-tokens 6"),
    ("t5", "--search dynamic-beam --source-prefix 'the ' --max-len-b 8"),
    ("bart", "--search dynamic-beam"),
    ("bart", "--no-force-bos --max-new-tokens 4 --print-alignment"),
    ("gpt2", "--search penalty --beam 1 --max-new-tokens 8 --penalty-target-len 6"),
    ("gpt2", "--search penalty --sampling --sampling-topp 0.9 --max-new-tokens 8"),
    ("gpt2", "--sampling --sampling-typical 0.8 --max-new-tokens 8"),
    ("gpt2", "--sampling --sampling-eta 0.01 --max-new-tokens 8"),
    ("gpt2", "--sampling --sampling-mirostat 3 --max-new-tokens 8"),
    ("gpt2", "--search contrastive --beam 3 --max-new-tokens 8 --repetition-penalty 1.2"),
    ("gpt2", "--search dynamic-beam --max-total-len 30 --min-total-len 12 --no-repeat-ngram-size 2"),
    ("toy", "--search consensus --search-samples 6 --search-p 0.95 --temperature 3 --nbest 2 --max-len-b 9"),
    ("t5", "--split-sentences --split-language en --max-new-tokens 5"),
    ("t5", "--retry-loops --beam 1 --max-new-tokens 40"),
    ("nllb", "-s eng_Latn -t fra_Latn --search dynamic-beam --repetition-penalty 1.3 --max-new-tokens 6"),
    ("nllb", "-s eng_Latn -t deu_Latn --print-alignment --max-new-tokens 4"),
    ("toy", "--glossary terms.csv --ban bans.txt --target-prefix dix --max-new-tokens 9"),
    ("chat", "--chat --system 'Be brief.' --search dynamic-beam --beam 3 --max-new-tokens 6"),
    ("uncased", "--lowercase"),
]

# Where a default has changed on purpose: how such a run begins, and the changelog's step that restores its results.
# Stored work gets none of these: the very command that began it must finish it.
UPGRADES = {
    "toy --search penalty": "--repetition-penalty 1.5",
    "toy --search dynamic-beam --search-p 0.9 --lenpen 0.5": "--no-fill-nbest",
    "t5 --search dynamic-beam": "--no-keep-placeholders",
    "t5 --split-sentences": "--no-keep-placeholders",
    "t5 --retry-loops": "--no-keep-placeholders",
    "bart --search dynamic-beam": "--no-retry-loops",
    "gpt2 --search dynamic-beam": "--no-retry-loops",
    "nllb -s eng_Latn -t fra_Latn --search dynamic-beam": "--raw",
    f"tasks {FRENCH}": "--raw",
    "tasks --source-prefix 'summarize: '": "--raw --no-stored-settings",
    "tasks --max-new-tokens": "--raw --source-prefix ''",
    "uncased --max-new-tokens": "--no-lowercase",
    "gpt2 --max-new-tokens": "--beam 5",
    "chat --max-new-tokens": "--no-chat --beam 5",
    "chat --chat --search penalty": "--no-penalty-skips-prompt --max-len-b 200",
}

# By the name of the output: the model, and the flags of a run that was stopped after its first batch.
RESUMES = {
    "toy.jsonl": ("toy", "--search dynamic-beam --search-p 0.9 --lenpen 2 --batch-size 3"),
    "bart.jsonl": ("bart", "--search p-exact --repetition-penalty 1.1 --batch-size 1"),
    "t5.jsonl": ("t5", "--sampling --sampling-topk 5 --max-new-tokens 5 --source-prefix 'the ' --batch-size 1"),
    "nllb.jsonl": ("nllb", "-s eng_Latn -t fra_Latn --search consensus --max-new-tokens 5 --batch-size 1"),
    "prose.jsonl": ("tasks", f"{FRENCH} --max-new-tokens 6 --batch-size 3"),
    "loops.jsonl": ("tasks", f"{FRENCH} --beam 1 --max-new-tokens 30 --batch-size 3"),
    "split.jsonl": ("tasks", f"{FRENCH} --split-sentences --retry-loops --max-new-tokens 6 --batch-size 3"),
    "kept.jsonl": ("tasks", f"{FRENCH} --keep-placeholders --max-new-tokens 9 --batch-size 3"),
    "summary.jsonl": ("tasks", "--source-prefix 'summarize: ' --max-new-tokens 6 --batch-size 3"),
    "no-task.jsonl": ("tasks", "--max-new-tokens 6 --batch-size 3"),
    "penalty.jsonl": ("toy", "--search penalty --batch-size 3"),
    "uncased.jsonl": ("uncased", "--max-new-tokens 9 --batch-size 3"),
    "gpt2.jsonl": ("gpt2", "--max-new-tokens 6 --batch-size 1"),
    "no-chat.jsonl": ("chat", "--max-new-tokens 6 --batch-size 3"),
    "chat.jsonl": ("chat", "--chat --search penalty --beam 1 --batch-size 3"),
}

# By the name of the output: `decode`'s arguments. Of its four chunks, the first and the third are finished.
CHUNKED = {
    "chunks.tsv": f"tasks -i table.tsv --column text --keep-fields {FRENCH} --max-new-tokens 6 --jobs 1 --chunk-size 2",
    "chunks.txt": "chat -i chat.txt --max-new-tokens 6 --jobs 1 --chunk-size 2",
}

# NAME.0 and NAME.1 are the finished parts. NAME.again is the second once more, stopped after its first batch.
SHARDED = {
    "prose": f"tasks -i tasks.txt {FRENCH} --max-new-tokens 6 --num-shards 2 --batch-size 1",
    "no-chat": "chat -i chat.txt --max-new-tokens 6 --output-format jsonl --num-shards 2 --batch-size 1",
}

# A server's answers are stored under its address, so the mock always has this port.
JUDGE_PORT = 28431
_SYSTEMS = "-i ours theirs --prompt prompts --reference human --out judged"
SERVED_JUDGE = f"{_SYSTEMS} --judge served --base-url http://127.0.0.1:{JUDGE_PORT}/v1"
LOCAL_JUDGE = "--sweep chat-sweep --cells 'beam beam=2' 'beam beam=5' --judge chat --judge-prompt question.txt --cpu"
SHEET = f"{_SYSTEMS} --limit 6 --sheet sheet.csv"
FILLED = "--out judged --filled filled.csv"

RESCORES = {"toy": {}, "bart": {}, "gpt2": {}, "nllb": {"source_lang": "eng_Latn", "target_lang": "fra_Latn"}}

TRACE = "--search p-exact --search-p 0.9 --beam 8 --unnormalized"

# The last shard of each cell is then taken away.
SWEEP = (
    "--grid search=p-exact,dynamic-beam search-p=0.9 unnormalized=true "
    "--grid search=contrastive contrastive-alpha=0.2 repetition-penalty=1.1 "
    "--grid sampling=true sampling-topk=3 max-new-tokens=9 --grid sampling=true sampling-eta=0.01 force-bos=true "
    "--shard-size 4 --min-len 0"
)
CHAT_SWEEP = (
    "sweep chat --source documents.txt --prompt-tokens 4 --max-new-tokens 5 --cpu --shard-size 4 "
    "--grid search=beam --grid beam=2 --metrics diversity --out"
)
