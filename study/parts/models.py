"""The pretrained models of the study, and the data that each reads."""

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
VIT = "google/vit-base-patch16-224"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

_IMAGE_MODELS = {"vit-base": VIT, "dinov2-small": "facebook/dinov2-small"}
PRETRAINED = _IMAGE_MODELS | {
    "smollm2": SMOLLM,
    "gpt2": "openai-community/gpt2",
    "bert-base": "google-bert/bert-base-uncased",
    "roberta-base": "FacebookAI/roberta-base",
    "mpnet-base": "sentence-transformers/all-mpnet-base-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "minilm-l12": "sentence-transformers/all-MiniLM-L12-v2",
    "e5-small": "intfloat/e5-small-v2",
}


def with_data(model: str) -> str:
    """Return the arguments of a command that name this model and its data."""
    data = "photos" if model in _IMAGE_MODELS else "paragraphs.txt"
    return f"{PRETRAINED[model]} --data data/{data}"
