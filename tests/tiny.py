"""Tiny random models of every supported family, and what prepares their inputs."""

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import curvgraph as cg

WORDS = "the a cat dog sat ran on under mat bridge and then slept quickly = - ' <script> $ NA 007"
TEXTS = ["the cat sat on the mat and then slept", "a dog ran", "the dog sat under a bridge"]
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS.split()]

_SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_WIDE = _SIZE | {"intermediate_size": 32, "initializer_range": 0.3}
_IDS = {"vocab_size": len(VOCABULARY), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
_TEXT = _WIDE | _IDS | {"max_position_embeddings": 32}
_LLAMA = _TEXT | {"num_key_value_heads": 1, "head_dim": 8}
_VISION = _WIDE | {"image_size": 32, "patch_size": 8}
_SEQ2SEQ = _IDS | {"d_model": 16, "init_std": 0.3, "decoder_start_token_id": 0}
for _side in ("encoder", "decoder"):
    _SEQ2SEQ |= {f"{_side}_layers": 2, f"{_side}_attention_heads": 2, f"{_side}_ffn_dim": 32}

CONFIGS = {
    "bert": _TEXT,
    "distilbert": _IDS
    | {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32, "initializer_range": 0.3},
    "roberta": _TEXT,
    "gpt2": _IDS | _SIZE | {"n_positions": 32, "initializer_range": 0.3, "pad_token_id": None},
    "llama": _LLAMA,
    "gemma2": _LLAMA | {"sliding_window": 4},
    "gpt_oss": _LLAMA | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 1},
    "modernbert": _TEXT | {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2},
    "t5": _IDS
    | {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    | {"decoder_start_token_id": 1},
    "bart": _SEQ2SEQ | {"max_position_embeddings": 32},
    "mpnet": _TEXT,
    "deberta-v2": _TEXT | {"relative_attention": True, "pooler_hidden_size": 16},
    "albert": _TEXT | {"embedding_size": 8},
    "vit": _VISION,
    "deit": _VISION,
    "dinov2": _VISION,
    "swin": {"image_size": 32, "patch_size": 4, "embed_dim": 8, "window_size": 4}
    | {"depths": [2, 2], "num_heads": [2, 4], "initializer_range": 0.3},
    "clip": {"text_config": _TEXT, "vision_config": _VISION, "projection_dim": 8},
    "whisper": _SEQ2SEQ | {"num_mel_bins": 4, "max_source_positions": 8},
}
FAMILIES = list(CONFIGS)
# Only some tests run on the families below, each of which attends in an unusual way.
_BLOCKS = {"block_size": 2, "num_random_blocks": 1, "max_position_embeddings": 32}
_STAGES = {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "strides": [4, 2]}
_STAGES |= {"hidden_sizes": [8, 8], "num_attention_heads": [2, 2], "patch_sizes": [7, 3]}
CONFIGS |= {
    "xlnet": _IDS
    | {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32, "initializer_range": 0.3},
    "openai-gpt": _IDS | _SIZE | {"n_positions": 32, "initializer_range": 0.3},
    "big_bird": _TEXT | _BLOCKS | {"sep_token_id": 2},
    "bigbird_pegasus": _SEQ2SEQ | _BLOCKS,
    "siglip": {"text_config": _TEXT, "vision_config": _VISION},
    "segformer": _STAGES | {"mlp_ratios": [1, 1]},
    "pvt_v2": _STAGES | {"mlp_ratios": [1, 1]},
}
IMAGE_FAMILIES = ["vit", "deit", "dinov2", "swin"]
TEXT_FAMILIES = [name for name in FAMILIES if name not in (*IMAGE_FAMILIES, "whisper")]


def config(family, **changes):
    return transformers.AutoConfig.for_model(family, **CONFIGS.get(family, {}) | changes)


def model(family, auto=transformers.AutoModel, attention=None, **changes):
    torch.manual_seed(0)
    return auto.from_config(config(family, **changes), attn_implementation=attention).eval()


def tokenizer(padding_side="right", pad_token="[PAD]", type_ids=False, eos_token=None):
    core = Tokenizer(models.WordLevel({word: k for k, word in enumerate(VOCABULARY)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    type_id_names = ["token_type_ids"] if type_ids else []
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        cls_token="[CLS]",
        sep_token="[SEP]",
        unk_token="[UNK]",
        mask_token="[MASK]",
        pad_token=pad_token,
        eos_token=eos_token,
        padding_side=padding_side,
        model_input_names=["input_ids", *type_id_names, "attention_mask"],
    )


# A turn is its role's word, its trimmed content and [SEP]. [MASK] stands for an image.
CHAT_TEMPLATE = (
    "[CLS] {% for m in messages %}{{ {'system': '$', 'user': '=', 'assistant': '-'}[m.role] }} "
    "{% if m.content is string %}{{ m.content | trim }}{% else %}{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else ' [MASK] ' }}{% endfor %}{% endif %} [SEP] "
    "{% endfor %}{{ '- ' if add_generation_prompt }}"
)


def chat_tokenizer(template=CHAT_TEMPLATE):
    for_chats = tokenizer()
    for_chats.chat_template = template
    for_chats.bos_token = "[CLS]"
    return for_chats


def chat(*texts):
    """Return the messages of a chat in which the user and the assistant take turns."""
    return [{"role": ("user", "assistant")[k % 2], "content": text} for k, text in enumerate(texts)]


def language_model(family="llama", **changes):
    auto = (
        transformers.AutoModelForSeq2SeqLM
        if family in ("t5", "bart")
        else transformers.AutoModelForCausalLM
    )
    return model(family, auto, "eager", **changes)


def vision_language_model():
    """Return a LLaVA in which an image is four tokens, and its processor."""
    vision = _VISION | {"model_type": "clip_vision_model", "patch_size": 16}
    llava = model(
        "llava",
        transformers.AutoModelForImageTextToText,
        "eager",
        vision_config=vision,
        text_config=_LLAMA | {"model_type": "llama"},
        image_token_index=VOCABULARY.index("[MASK]"),
        image_seq_length=4,
    )
    processor = transformers.LlavaProcessor(
        image_processor(),
        chat_tokenizer(),
        patch_size=16,
        vision_feature_select_strategy="default",
        chat_template=CHAT_TEMPLATE,
        image_token="[MASK]",
        num_additional_image_tokens=1,
    )
    return llava, processor


def illustrated_model(family):
    """Return a model that reads images among its tokens, as `illustrated_batch` gives them."""
    if family == "llava":
        return vision_language_model()[0]
    text = _LLAMA | {"max_position_embeddings": 64}
    vision = _VISION | {"patch_size": 16}
    options = {"image_token_id": VOCABULARY.index("[MASK]")}
    if family == "smolvlm":
        text |= {"model_type": "llama"}
        options |= {"pad_token_id": 1}
        options["scale_factor"] = 1
    elif family == "llava_next":
        text |= {"model_type": "llama"}
        vision |= {"model_type": "clip_vision_model"}
        options = {"image_token_index": 4, "image_grid_pinpoints": [[32, 32], [32, 64]]}
    else:
        rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
        text |= {"rope_parameters": rope}
        vision = {"depth": 2, "hidden_size": 16, "num_heads": 2, "initializer_range": 0.3}
        vision |= {"patch_size": 2, "temporal_patch_size": 1, "embed_dim": 16}
        if family == "qwen2_5_vl":
            vision |= {"out_hidden_size": 16, "intermediate_size": 32}
            vision |= {"window_size": 8, "fullatt_block_indexes": [1]}
    auto = transformers.AutoModelForImageTextToText
    return model(family, auto, "eager", text_config=text, vision_config=vision, **options)


def illustrated_batch(family, *inputs):
    """Return a batch of texts with images. Each input is a list of the seeds of its images.

    An odd seed gives a larger image, in the families where sizes may differ.
    """

    def noise(seed, *shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed))

    def padded(tensors, value=0):
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)

    seeds = [seed for input_seeds in inputs for seed in input_seeds]
    image_arguments = {}
    token_counts = dict.fromkeys(seeds, 4)
    if not seeds:
        pass
    elif family == "llava":
        image_arguments["pixel_values"] = torch.stack([noise(seed, 3, 32, 32) for seed in seeds])
    elif family == "smolvlm":
        tiles = [[noise(seed, 1, 3, 32, 32) for seed in input_seeds] for input_seeds in inputs]
        image_arguments["pixel_values"] = padded(
            [torch.cat([torch.ones(0, 3, 32, 32), *input_tiles]) for input_tiles in tiles]
        )
    elif family == "llava_next":
        token_counts = {seed: 10 + 4 * (seed % 2) for seed in seeds}
        image_arguments["pixel_values"] = padded(
            [noise(seed, 2 + seed % 2, 3, 32, 32) for seed in seeds]
        )
        image_arguments["image_sizes"] = torch.tensor(
            [[32, 32 + 32 * (seed % 2)] for seed in seeds]
        )
    else:
        token_counts = {seed: 4 + 2 * (seed % 2) for seed in seeds}
        image_arguments["pixel_values"] = torch.cat(
            [noise(seed, 4 * token_counts[seed], 12) for seed in seeds]
        )
        image_arguments["image_grid_thw"] = torch.tensor(
            [[1, 4, token_counts[seed]] for seed in seeds]
        )
    rows = []
    for input_seeds in inputs:
        # Each image is a word (7), followed by its image tokens (4).
        image_ids = [token for seed in input_seeds for token in [7] + [4] * token_counts[seed]]
        rows.append([0, *image_ids, 8, 9, 2])
    ids = padded(list(map(torch.tensor, rows)), 1)
    if family.startswith("qwen"):
        image_arguments["mm_token_type_ids"] = (ids == 4).long()
    return {"input_ids": ids, "attention_mask": (ids != 1).long(), **image_arguments}


def image_processor(size=32):
    return transformers.ViTImageProcessorPil(size={"height": size, "width": size})


def images(count=3, size=40):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (size, size, 3), np.uint8)) for _ in range(count)]


def batch(family, texts=TEXTS, padding_side="right"):
    """Return everything that the family's forward pass needs."""
    words = dict(tokenizer(padding_side)(texts, padding=True, return_tensors="pt"))
    pixels = dict(image_processor()(images(len(texts)), return_tensors="pt"))
    decoder = {f"decoder_{name}": tensor for name, tensor in words.items()}
    if family == "whisper":
        sound = torch.randn(len(texts), 4, 16, generator=torch.Generator().manual_seed(0))
        return decoder | {"input_features": sound}
    if family in ("t5", "bart", "bigbird_pegasus"):
        return words | decoder
    if family in ("clip", "siglip"):
        return words | pixels
    return pixels if family in IMAGE_FAMILIES else words


def data(family):
    """Return the arguments of `profile` that give the family three inputs."""
    if family in IMAGE_FAMILIES:
        return {"data": images(), "processor": image_processor()}
    return {"data": [batch(family)] if family == "whisper" else TEXTS, "processor": tokenizer()}


def save_fixed(folder, family, auto=transformers.AutoModel, seed=0, **changes):
    """Save a model whose weights do not depend on how torch or transformers draw their own."""
    fixed = model(family, auto, **changes)
    rng = np.random.RandomState(seed)
    for _, weight in sorted(fixed.named_parameters()):
        weight.data = torch.tensor(rng.normal(0, 0.4, weight.shape), dtype=torch.float32)
    fixed.save_pretrained(folder)
    (image_processor() if family in IMAGE_FAMILIES else tokenizer()).save_pretrained(folder)
    return folder


def steered(kind, **options):
    """Train a BERT for 120 steps on a regularizer's penalty alone, and return both."""
    trained = model("bert", initializer_range=0.25)
    inputs = batch("bert")
    optimizer = torch.optim.Adam(trained.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 120)
    with cg.Regularizer(trained, kind, edges=16, head_share=1, threads=1, **options) as regularizer:
        for _ in range(120):
            trained(**inputs)
            regularizer.loss().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return trained, regularizer
