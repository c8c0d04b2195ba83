"""Chats with tools, reasoning and preferences, through the real templates that TRL ships."""

import json
import re
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import curvgraph as cg
import tiny
from curvgraph.inputs.sources import open_data
from curvgraph.models.chat_templates import ChatTemplate
from curvgraph.models.generation import Answerer
from curvgraph.options.common import DataOptions

FILES = Path(__file__).parent / "files/chats"
FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {
    path.stem: path for path in sorted(FOLDER.glob("*.jinja")) if "training" not in path.stem
}
needs_templates = pytest.mark.skipif(len(TEMPLATES) < 50, reason="This TRL ships few templates.")
MARKER = r"<[|｜][^<>\s]*>|<[^<>\s]*\|>|</?[a-z_]+>|\[/?[A-Z_]+\]"  # noqa: RUF001


def chats_in(data, **options):
    source = open_data(
        FILES / data if isinstance(data, str) else data, ["text"], "model", DataOptions(**options)
    )
    return [source.content(row) for _, row in source.rows()]


@cache
def tokenizer_of(name):
    """A tokenizer with one token for each marker of the template and for each other character."""
    template = TEMPLATES[name].read_text("utf-8")
    markers = {*re.findall(MARKER, template), "<s>", "</s>", "<|assistant|>", "<|user|>"}
    tokens = dict.fromkeys(["?", *map(chr, range(128)), *template, *sorted(markers)])
    core = Tokenizer(models.WordLevel({token: k for k, token in enumerate(tokens)}, "?"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(rf"{MARKER}|[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def read(name, chat):
    """Return the runs of text in each segment, the taught runs, the whole text and the prompt."""
    tokenizer = tokenizer_of(name)
    encoded = ChatTemplate(tokenizer, name).encode(
        chat, opens_answer=False, limit=10**6, to_teach=True
    )
    tokens = tokenizer.convert_ids_to_tokens(encoded.arguments["input_ids"])

    def runs(mask):
        groups = groupby(zip(mask, tokens, strict=True), itemgetter(0))
        return ["".join(token for _, token in run) for is_in, run in groups if is_in]

    texts = {
        segment: runs(encoded.segments.names == segment) for segment in set(encoded.segments.names)
    }
    return texts | {
        "taught": runs(encoded.segments.taught),
        "all": "".join(tokens),
        "prompt": runs(encoded.segments["prompt"])[0],
    }


def on_all_templates(chat):
    """Return how each template reads the chat or, where it cannot express it, the reason."""
    readings = {}
    reasons = {}
    for name in TEMPLATES:
        try:
            readings[name] = read(name, chat)
        except cg.CurvgraphError as error:
            reasons[name] = str(error)
    return readings, reasons


def texts_of(chats):
    return [[turn.text for turn in chat.turns] for chat in chats]


def test_preference_data_is_answered_by_its_chosen_reply_or_a_named_one():
    chosen, rejected = (
        chats_in("preference-messages.json", answer_column=column) for column in (None, "rejected")
    )
    assert texts_of(chosen)[0][2:] == [
        "Name a river.",
        "The Tees runs through the north east of England.",
    ]
    assert texts_of(rejected) == [
        ["Hello.", "Good day.", "Name a river.", "Snowdon."],
        ["Name a hill.", "The Tyne."],
    ]


@pytest.mark.parametrize(
    "reply", [str, lambda text: tiny.chat("", text)[1:], lambda text: tiny.chat("a", text)]
)
def test_a_reply_may_be_a_text_a_list_of_messages_or_the_whole_chat(reply):
    rows = [{"prompt": tiny.chat("a"), "chosen": reply("good"), "rejected": reply("bad")}]
    assert texts_of(chats_in(rows) + chats_in(rows, answer_column="rejected")) == [
        ["a", "good"],
        ["a", "bad"],
    ]


def test_one_of_two_columns_of_chats_is_read_once_it_is_named():
    with pytest.raises(cg.CurvgraphError, match="choose one with --text-column"):
        chats_in("two-chat-columns.jsonl")
    assert texts_of(chats_in("two-chat-columns.jsonl", text_column="chosen")) == [
        ["Name a river.", "The Tees."],
        ["Name a hill.", "Pendle."],
    ]


def test_parts_with_a_value_and_the_older_form_of_a_call_are_read():
    chats = chats_in("parts-with-value.jsonl")
    assert texts_of(chats) == [
        ["Is the bridge open?", "Until dusk."],
        ["Is the ford safe?", "Not today."],
    ]
    assert chats[1].turns[1].reasoning == "It rained all week."
    _, calling = chats_in("function-call.jsonl")
    [call] = calling.turns[1].extras["tool_calls"]
    assert call["function"] == {"name": "tide", "arguments": {"port": "Hull"}}
    assert calling.tools[0]["function"]["name"] == "tide"


def test_arguments_as_text_are_the_same_chat():
    assert chats_in("tool-arguments-as-text.jsonl") == chats_in("tool-round-trip.jsonl")


@needs_templates
def test_a_tools_round_trip_has_its_segments_or_is_skipped():
    readings, reasons = on_all_templates(*chats_in("tool-round-trip.jsonl"))
    assert {"gptoss", "gemma4", "glm4moe", "qwen3", "llama3_1", "deepseekv3"} <= set(readings)
    assert reasons["smollm2"] == "the chat template leaves out its tool call"
    for name, texts in readings.items():
        assert (texts["user"], texts["tool"], texts["answer"]) == (
            ["Tide at Hull?"],
            ["low"],
            ["It is low."],
        ), name
        assert re.fullmatch("(?s)tide.*Hull.?", *texts["assistant"]), name
        call, answer = texts["taught"]
        assert texts["assistant"][0] in call, name
        assert ("low" in call, "It is low." in answer, "\\\\" in call) == (False, True, False), name


@needs_templates
@pytest.mark.parametrize("inline", [False, True])
def test_reasoning_is_a_segment_of_its_own(inline):
    data = (
        [tiny.chat("Weather?", "<think>\nClouds.\n</think>\n\nRain.")]
        if inline
        else "reasoning-turn.jsonl"
    )
    readings, _ = on_all_templates(*chats_in(data))
    assert sum("reasoning" in texts for texts in readings.values()) > 25
    for name, texts in readings.items():
        assert texts["answer"] == ["Rain."], name
        assert texts.get("reasoning") == (["Clouds."] if "Clouds" in texts["all"] else None), name
        assert "Clouds" not in texts["prompt"], name
        assert ("Clouds" in texts["taught"][0]) == ("reasoning" in texts), name


@needs_templates
def test_each_reply_is_taught_with_a_marker_that_stops_it():
    readings, reasons = on_all_templates(*chats_in([tiny.chat("One?", "Uno.", "Two?", "Dos.")]))
    assert len(reasons) < 0.15 * len(TEMPLATES), reasons
    for name, texts in readings.items():
        for taught, reply in zip(texts["taught"], ("Uno.", "Dos."), strict=True):
            assert taught.partition(reply)[2].strip(), name
            assert not re.search("One|Two", taught), name


@needs_templates
@pytest.mark.parametrize(
    ("name", "taught"),
    [
        ("smollm2", ["Uno.<|im_end|>", "Dos.<|im_end|>"]),
        ("glm4moe", ["\n<think></think>\nUno.<|user|>", "\n<think></think>\nDos.<|user|>"]),
        (
            "gptoss",
            ["<|channel|>final<|message|>Uno.<|end|>", "<|channel|>final<|message|>Dos.<|return|>"],
        ),
    ],
)
def test_all_that_the_model_must_write_is_taught(name, taught):
    assert read(name, *chats_in([tiny.chat("One?", "Uno.", "Two?", "Dos.")]))["taught"] == taught


@needs_templates
def test_a_final_call_is_taught_up_to_the_marker_that_waits_for_the_tool(tmp_path):
    _, calling = chats_in("function-call.jsonl")
    assert read("glm4moe", calling)["taught"][0].endswith("</tool_call><|observation|>")
    assert read("gptoss", calling)["taught"][0].endswith('{"port": "Hull"}<|call|>')
    tokenizer = tokenizer_of("glm4moe")
    model = tiny.language_model(vocab_size=len(tokenizer), max_position_embeddings=128)
    options = {"max_steps": 1, "figures": "none", "eval_share": 0.5, "out": tmp_path / "run"}
    tuned = cg.finetune(
        model, [tiny.chat(text, "Uno.") for text in "ab"], processor=tokenizer, **options
    )
    assert tuned.held_out.n_targets.tolist() == [9]


@needs_templates
@pytest.mark.parametrize(("name", "opening"), [("qwen3", "<think>"), ("qwen3_thinking_2507", "")])
def test_a_models_own_reasoning_is_not_its_answer(name, opening):
    tokenizer = tokenizer_of(name)
    model = tiny.language_model(vocab_size=len(tokenizer), max_position_embeddings=256)
    written = tokenizer(
        f"{opening}Is it 5?\nNo.</think>\n\n7\nMore", add_special_tokens=False
    ).input_ids
    model.generate = lambda input_ids, **_: torch.cat([input_ids, torch.tensor([written])], 1)
    answerer = Answerer(model, tokenizer, None, None, 40, ["\n"])
    [encoded] = answerer.completed([answerer.encode(*chats_in([tiny.chat("Sum?")]))])
    reasoning = tokenizer.decode(encoded.arguments["input_ids"][encoded.segments["reasoning"]])
    assert (encoded.answer, reasoning) == ("7", f"{opening}Is it 5?\nNo.</think>")


def test_a_skipped_chat_is_named():
    rows = [
        json.loads((FILES / "tool-round-trip.jsonl").read_text()),
        {"messages": tiny.chat("a", "cat")},
    ]
    report = cg.profile(tiny.language_model(), rows, processor=tiny.chat_tokenizer(), edges=1)
    assert "first Tide at Hull?: the chat template leaves out its tool call" in str(
        report.run["notes"]
    )
