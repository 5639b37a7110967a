import numpy as np
import pytest
from PIL import Image

from aeshield.datasets.load import load_dataset
from tests.datasets.saved_data import COLOUR, GREY, contents, expected, save_pictures


def in_mode(mode):
    return lambda pixels: Image.fromarray(pixels).convert(mode)


def with_reversed_palette(pixels):
    picture = Image.fromarray(255 - pixels)
    picture.putpalette([255 - i for i in range(256) for _ in "rgb"])
    return picture


def in_16_bits(pixels):
    return Image.fromarray(pixels.astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        *((".png", in_mode(mode)) for mode in ("L", "LA", "RGB", "RGBA")),
        *((suffix, in_16_bits) for suffix in (".png", ".tif", ".pgm")),
        *((suffix, with_reversed_palette) for suffix in (".PNG", ".gif", ".bmp")),
        (".tiff", in_mode("CMYK")),
        (".tiff", lambda pixels: Image.fromarray(pixels / np.float32(255))),
    ],
)
def test_every_mode_and_depth_gives_the_clean_pixels(tmp_path, suffix, convert):
    assert contents(load_dataset(save_pictures(tmp_path, suffix=suffix, convert=convert))) == expected()


def test_colour_is_kept_and_grey_pictures_join_it(tmp_path):
    save_pictures(tmp_path, COLOUR)
    Image.fromarray(GREY[0]).save(tmp_path / "0/0.png")
    assert contents(load_dataset(tmp_path)) == expected(np.concatenate([GREY[:1, ..., None].repeat(3, 3), COLOUR[1:]]))


def test_a_shape_of_one_channel_gives_pillows_grey(tmp_path):
    grey = np.stack([Image.fromarray(image).convert("L") for image in COLOUR])
    assert contents(load_dataset(save_pictures(tmp_path, COLOUR), shape=(1, 6, 5))) == expected(grey)


def test_pictures_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert contents(load_dataset(save_pictures(tmp_path, np.rot90(GREY, axes=(1, 2)), exif=exif))) == expected()


def test_transparency_needs_a_background(tmp_path):
    save_pictures(tmp_path, convert=lambda pixels: Image.fromarray(np.dstack([0 * pixels, 255 - pixels])))
    with pytest.raises(ValueError, match=r"transparent.*background=1"):
        load_dataset(tmp_path)
    assert contents(load_dataset(tmp_path, background=1)) == expected()


def test_clutter_changes_nothing(tmp_path):
    folder = save_pictures(tmp_path / "unzipped")
    for name in (".ipynb_checkpoints", "__MACOSX", "0/.ipynb_checkpoints"):
        save_pictures(folder / name)
    for name in (".DS_Store", "0/._0.png", "0/Thumbs.db", "1/desktop.ini", "labels.csv"):
        (folder / name).write_bytes(b"clutter")
    (folder / "0/loop").symlink_to(folder / "0")
    assert contents(load_dataset(tmp_path)) == expected()


def test_what_is_left_out_is_named(tmp_path):
    save_pictures(tmp_path)
    (tmp_path / "New folder").mkdir()
    (tmp_path / "0/photo.heic").touch()
    Image.fromarray(GREY[0]).save(tmp_path / "preview.png")
    with pytest.warns(UserWarning, match="Left out") as caught:
        assert contents(load_dataset(tmp_path)) == expected()
    assert all(any(name in str(w.message) for w in caught) for name in ("New folder", "photo.heic", "preview.png"))


@pytest.mark.parametrize("names", [["2", "010", "10"], ["010", "10", "no"], ["car", "ship", "train"]])
def test_labels_follow_names(tmp_path, names):
    dataset = load_dataset(save_pictures(tmp_path, names=names))
    assert dataset.classes == names
    assert contents(dataset) == expected(names=names)


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ({"train": 10, "test": 4}, (10, 0, 4)),
        ({"Training": 10, "val": 4}, (10, 0, 4)),
        ({"train": 10, "valid": 6, "test": 4}, (10, 6, 4)),
        ({"train": 10}, (8, 0, 2)),
    ],
)
def test_split_folders_are_kept(tmp_path, counts, sizes):
    for name, count in counts.items():
        save_pictures(tmp_path / name, GREY[:count])
    dataset = load_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == sizes


def test_a_test_folder_may_lack_a_class_but_not_add_one(tmp_path):
    save_pictures(tmp_path / "train", names="abc")
    save_pictures(tmp_path / "test", GREY[:2], names="c")
    assert load_dataset(tmp_path).test.labels.tolist() == [2, 2]
    save_pictures(tmp_path / "test", GREY[:1], names="d")
    with pytest.raises(ValueError, match="no training images of 'd'"):
        load_dataset(tmp_path)


def test_pictures_of_different_sizes_need_a_size(tmp_path):
    save_pictures(tmp_path)
    Image.new("L", (9, 9)).save(tmp_path / "1/odd.png")
    with pytest.raises(ValueError, match=r"odd.png is 9 high by 9.*`size`"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, size=(4, 7)).train.image_shape == (1, 4, 7)


@pytest.mark.parametrize("length", [0, 20, 60])
def test_a_broken_picture_is_named(tmp_path, length):
    path = save_pictures(tmp_path) / "1/3.png"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"3\.png"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_a_tiff_is_turned_upright(tmp_path, orientation, turns, mode, compression):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    for name in ("a/1", "a/2", "b/1", "b/2"):
        (path := tmp_path / f"{name}.tif").parent.mkdir(exist_ok=True)
        picture = Image.fromarray(np.rot90(upright, turns)).convert(mode)
        picture.save(path, tiffinfo={0x0112: orientation}, compression=compression)
    np.testing.assert_allclose(load_dataset(tmp_path).train.images[0, 0], upright / 255, atol=1e-6)
