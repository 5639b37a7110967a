"""Decode picture files of any common mode and depth, as a viewer shows them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from aeshield.datasets.limits import check_picture

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow would hand EPS to another program
_DEEP_WHITE = {"I": 65535, "F": 1}


def picture_shape(path: Path) -> tuple[int, int, int]:
    """Read from the header the most channels that a picture can have, and its upright height and width."""
    with _opened(path) as picture:
        channels = 1 if Image.getmodebase(picture.mode) == "L" and picture.mode != "P" else 3
        # Without "exif" in its header, `getexif` would decode a PNG.
        is_on_its_side = "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (
            (channels, picture.width, picture.height) if is_on_its_side else (channels, picture.height, picture.width)
        )


def read_picture(path: Path, background: float | None) -> tuple[np.ndarray, int]:
    """Return the upright pixels (channels, height, width) and the value of white. Grey has one channel in any mode.

    Transparent pixels are laid on `background`, from 0 for black to 1 for white.
    """
    with _opened(path) as picture:
        frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)  # MPO: a photo and its preview
        ImageOps.exif_transpose(picture, in_place=True)
        white = _DEEP_WHITE.get(picture.mode[0], 255)
        mode = "RGBA" if picture.has_transparency_data else "RGB"
        is_plain_grey = white != 255 or (picture.mode, mode) == ("L", "RGB")
        pixels = np.atleast_3d(np.asarray(picture if is_plain_grey else picture.convert(mode)))
    if frames > 1:
        raise ValueError(f"{path} has {frames} frames. Save each as a picture of its own.")
    if pixels.shape[2] == 4:
        pixels, alpha = pixels[..., :3], pixels[..., 3:]
        if alpha.min() < 255:
            if background is None:
                raise ValueError(
                    f"{path} has transparent pixels. Save it on a background, "
                    "or load the dataset with background=0 (black) or background=1 (white)."
                )
            opacity = alpha / np.float32(255)
            pixels = (pixels * opacity + 255 * background * (1 - opacity)).round().astype(np.uint8)
    is_grey = (pixels == pixels[..., :1]).all()
    return (pixels[..., :1] if is_grey else pixels).transpose(2, 0, 1), white


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with ExitStack() as stack:
        try:
            # Given a path, Pillow maps an uncompressed file into memory, and then scrambles one that lies on its side.
            file = stack.enter_context(path.open("rb"))
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                picture = stack.enter_context(Image.open(file, formats=_FORMATS))
        except Image.DecompressionBombError as error:
            check_picture(int(re.findall(r"\d+", str(error))[0]), path)
            raise ValueError(f"{path}: {error}") from None
        except (Image.UnidentifiedImageError, ValueError):
            raise ValueError(f"{path} is damaged, or is none of {', '.join(_FORMATS)}. Convert or remove it.") from None
        except OSError as error:
            raise ValueError(f"{path} cannot be read: {error.strerror or error}.") from None
        check_picture(picture.width * picture.height, path)
        try:
            yield picture
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise ValueError(f"{path} is damaged: {error}. Replace or remove it.") from None
