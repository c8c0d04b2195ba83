import datasets
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import curvgraph as cg
import tiny
from curvgraph.inputs.images import open_image
from curvgraph.inputs.sources import open_data
from curvgraph.options.common import DataOptions

IMAGES = tiny.images(3, size=8)
NAMES = ["cats/a.PNG", "cats/b.png", "dogs/a.bmp"]


def read(data, **options):
    source = open_data(data, ["image"], "model", DataOptions(**options))
    return [source.content(row) for _, row in source.rows()]


@pytest.fixture
def folder(tmp_path):
    for name, image in zip(NAMES, IMAGES, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    for stray in ("notes.txt", "cats/._a.png", "cats/Thumbs.db"):
        (tmp_path / stray).write_text("not an image")
    return tmp_path


def test_a_file_a_folder_and_class_folders(folder):
    assert_array_equal(read(folder / NAMES[0]), IMAGES[:1])
    assert_array_equal(read(folder / "cats"), IMAGES[:2])
    assert_array_equal(read(folder), IMAGES)
    assert_array_equal(read(folder, split="dogs"), IMAGES[2:])


def test_a_folder_of_splits_gives_its_training_images(folder):
    (folder / "cats").rename(folder / "train")
    assert len(read(folder)) == 3
    (folder / "dogs").rename(folder / "test")
    assert_array_equal(read(folder), IMAGES[:2])


def test_metadata_says_which_images_and_in_what_order(folder):
    (folder / "metadata.csv").write_text("label;file_name\n1;dogs\\a.bmp\n0;cats/a.PNG\n")
    assert_array_equal(read(folder), [IMAGES[2], IMAGES[0]])
    assert_array_equal(read(folder / "metadata.csv"), [IMAGES[2], IMAGES[0]])


def test_objects_from_python(folder):
    paths = [folder / name for name in NAMES]
    dataset = datasets.Dataset.from_dict({"img": IMAGES, "label": [0, 0, 1]})
    dataset.to_parquet(folder / "images.parquet")
    forms = [IMAGES, np.array(IMAGES), paths, map(str, paths), dataset, folder / "images.parquet"]
    for data in forms:
        assert_array_equal(read(data), IMAGES)
    assert_array_equal(read(IMAGES[0]), IMAGES[:1])


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_mode_gives_the_same_picture(tmp_path, mode):
    grey = np.arange(0, 256, 4, np.uint8).reshape(8, 8)
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(tmp_path / "a.tiff")
    assert_allclose(open_image(tmp_path / "a.tiff"), np.dstack([grey] * 3), atol=1)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGES[0].transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(open_image(tmp_path / "a.png"), IMAGES[0])


def test_what_is_transparent_is_white():
    assert_array_equal(open_image(Image.new("RGBA", (2, 2), (9, 9, 9, 0))), np.full((2, 2, 3), 255))


def test_a_corrupt_image_is_skipped_and_named(folder, vit_folder):
    (folder / NAMES[1]).write_bytes((folder / NAMES[1]).read_bytes()[:90])
    report = cg.profile(vit_folder, folder)
    assert report.inputs.name.tolist() == [NAMES[0], NAMES[2]]
    assert [skip["name"] for skip in report.run["skipped"]] == [NAMES[1]]


def test_a_model_with_one_channel():
    processor = tiny.image_processor()
    processor.image_mean = processor.image_std = [0.5]
    report = cg.profile(tiny.model("vit", num_channels=1), IMAGES, processor=processor)
    assert report.heads.n_inputs.eq(3).all()
