"""What was run at commit 200769d to write the folder of that name. Never regenerate that data.

The data has copies, shared passages and texts of over 128 tokens, so the runs depend on defaults.
"""

import csv
import json
from pathlib import Path

import networkx as nx
import transformers

import tiny

WORDS = tiny.WORDS.split()[:14]
QUICK = "--batch-size 2 --figures none --threads 1 --device cpu"
ONE_LAYER = "--edges 8 --examples 0 --layers 1"
# The flags that give a new fine-tuning run the defaults of that commit.
FINETUNING_DEFAULTS = (
    "--max-length 128 --axis queries --related none --answer-queries inside".split()
)
# These can be interrupted. Each has a finished run, and an unfinished one.
RESUMABLE = {
    "profile": f"profile bert --data texts.csv --edges 8 --examples 0 --layers 1 {QUICK}",
    "answers": "profile gpt2 --data questions.csv --template '{passage} {question}' --generate 3 "
    f"--segment answer {ONE_LAYER} {QUICK}",
    "history": f"profile steps --data texts.csv --heads 0 {ONE_LAYER} {QUICK}",
    "probes": f"probe bert --data texts.csv --probes word-swap,calibration {QUICK}",
    "ablation": f"ablate bert --data texts.csv --by entropy --shares 0.5 --draws 2 {QUICK}",
    "finetuning": "finetune bert --data texts.csv --max-steps 5 --save-steps 2 --log-steps 1 "
    "--learning-rate 1e-2 --regularizer variance --eval-share 0.3 --profile-inputs 2 "
    f"--keep-checkpoints 9 {QUICK}",
}
OTHERS = {
    "comparison": "compare history/step-1 history/step-2 --figures none",
    "groups": "compare profile --by label --figures none",
    "probe-comparison": "compare probes probes --figures none",
    "graph": "graph karate.csv --iterations 2 --figures none",
}


def text(start, length):
    return " ".join(WORDS[(start + k * k) % len(WORDS)] for k in range(length))


def write_table(name, header, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_inputs():
    """The models and the data of the commands, in the current folder."""
    texts = [text(k, 150 if k % 5 == 2 else 6 + k) for k in range(10)]
    rows = [(content, "ab"[k % 2]) for k, content in enumerate(texts)]
    write_table("texts.csv", ["text", "label"], rows + rows[:2])
    questions = [(text(k // 2, 40), text(k, 3), WORDS[k]) for k in range(6)]
    write_table("questions.csv", ["passage", "question", "answer"], questions)
    nx.write_weighted_edgelist(nx.karate_club_graph(), "karate.csv", delimiter=",")
    long = {"max_position_embeddings": 200}
    classifier = transformers.AutoModelForSequenceClassification
    tiny.save_fixed("bert", "bert", classifier, id2label={0: "a", 1: "b"}, **long)
    tiny.save_fixed("gpt2", "gpt2", transformers.AutoModelForCausalLM, n_positions=64)
    for step in (1, 2):
        folder = tiny.save_fixed(f"steps/checkpoint-{step}", "bert", seed=step, **long)
        Path(folder, "trainer_state.json").write_text(json.dumps({"global_step": step}))
