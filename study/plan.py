"""Every command of the study."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.running import Chain, Command

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"

CONTROL = "control"
AXES = ("queries", "total")
TARGETS = {"bert-tiny": (0.2, 0.5, 0.8), "fashion-vit": (0.5, 0.7, 0.9)}
VARIANTS = ("twicing", "rkde-huber")
VIT, RESNET = "ViT-B/16", "ResNet-50"
CLASSIFIERS = {VIT: "google/vit-base-patch16-224", RESNET: "microsoft/resnet-50"}
TEXT_MODELS = {
    "bert-base": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
IMAGE_MODELS = {VIT: CLASSIFIERS[VIT], "DINOv2": "facebook/dinov2-small"}
SPECS = {"default": "", "drop-special": "--drop-special", "log": "--length log"}


@dataclass(frozen=True)
class Data:
    banking77: Path
    fashion_mnist: Path
    paragraphs: Path
    photos: Path


def variance_arm(axis: str, direction: str) -> str:
    return f"{axis}-{direction}"


def target_arm(target: float) -> str:
    return f"target-{target}"


def arms(model: str) -> dict[str, str]:
    """The ways in which a small model is trained, with their flags."""
    variance = {
        variance_arm(axis, way): f"--regularizer variance --axis {axis} --direction {way}"
        for axis in AXES
        for way in ("lower", "raise")
    }
    targets = {target_arm(target): f"--target {target}" for target in TARGETS[model]}
    variants = {name: f"--attention {name}" for name in VARIANTS}
    return {CONTROL: "--regularizer none"} | variance | targets | variants


def training_folder(model: str, arm: str, seed: int) -> Path:
    return Path(model, f"{arm}-seed-{seed}")


def pretrained_folder(part: str, model: str) -> Path:
    return Path(part, model.lower().replace("/", "-"))


def training(data: Data, model: str, seed: int) -> Iterator[Chain]:
    """Each run is trained, probed and, where it tests variance, profiled with the other graph."""
    if model == "bert-tiny":
        start, train, test = BERT_TINY, data.banking77 / "train.csv", data.banking77 / "test.csv"
        recipe = "--max-steps 600"
        probes = "--probes word-swap,oversmoothing --probe-option word-swap.replace=0.15"
    else:
        start = str(data.fashion_mnist / "fashion-vit.json")
        train, test = data.fashion_mnist / "train.parquet", data.fashion_mnist / "test.parquet"
        recipe = "--from-scratch --max-steps 900"
        probes = "--probes pgd,corruptions,oversmoothing --limit 500"
    recipe += f" --batch-size 32 --learning-rate 1e-3 --profile-inputs 128 --seed {seed}"
    probes += " --batch-size 128"
    grc = "--graph grc --limit 16 --edges 32 --examples 0"
    for arm, flags in arms(model).items():
        run = training_folder(model, arm, seed)
        trained = str(run / "finetune" / "model")
        chain = [
            Command("finetune", start, train, f"{recipe} {flags}", run / "finetune", test),
            Command("probe", trained, test, probes, run / "probe"),
        ]
        if arm == CONTROL or arm.startswith(AXES):
            chain.append(Command("profile", trained, test, grc, run / "grc"))
        yield chain


def classifiers(data: Data) -> Iterator[Chain]:
    for model, name in CLASSIFIERS.items():
        for part, flags in (
            ("trajectory", "--probes trajectory --limit 16"),
            ("calibration", "--probes calibration,topolip"),
        ):
            yield [Command("probe", name, data.photos, flags, pretrained_folder(part, model))]
    # ResNet reports 5 hidden states, and this leaves as many of ViT's 13.
    flags, out = "--probes topolip --probe-option topolip.every=3", pretrained_folder("stages", VIT)
    yield [Command("probe", CLASSIFIERS[VIT], data.photos, flags, out)]


def atlas(data: Data) -> Iterator[Chain]:
    for models, inputs in ((TEXT_MODELS, data.paragraphs), (IMAGE_MODELS, data.photos)):
        for model, name in models.items():
            for spec, flags in SPECS.items():
                out = pretrained_folder("atlas", model) / spec
                flags += " --limit 16 --edges 64 --examples 0"
                yield [Command("profile", name, inputs, flags, out)]
