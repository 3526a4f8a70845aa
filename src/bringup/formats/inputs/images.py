"""Image files, resized and normalised."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bringup.core.errors import InputError, unreadable
from bringup.core.tensor import Array
from bringup.formats.inputs.preprocessing import MAX_PIXELS, Preprocessing
from bringup.formats.inputs.specs import InputSpec

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")  # none of these starts another program
_FILTER = Image.Resampling.BILINEAR

Image.preinit()  # the common formats. Asked for one that is not loaded, Pillow would import all its plug-ins
logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints a line of its own about a damaged TIFF


@dataclass(frozen=True, eq=False)
class ImageColumn:
    """One sample: as many images as the model's batch."""

    label: str
    paths: Sequence[Path]
    spec: InputSpec
    preprocessing: Preprocessing
    count: int = 1

    def read(self, index: int) -> Array:
        batch = np.stack([_pixels(path, self.preprocessing) for path in self.paths]).astype(np.float32)
        batch = batch if self.preprocessing.channels_last else np.ascontiguousarray(batch.transpose(0, 3, 1, 2))
        along_channels = (-1,) if self.preprocessing.channels_last else (-1, 1, 1)
        batch -= np.array(self.preprocessing.mean, np.float32).reshape(along_channels)
        batch /= np.array(self.preprocessing.divisor, np.float32).reshape(along_channels)
        if self.spec.dtype.kind in "iu":
            limits = np.iinfo(self.spec.dtype)
            batch = np.clip(np.rint(batch), limits.min, limits.max)
        return np.ascontiguousarray(batch if self.preprocessing.batched else batch[0], self.spec.dtype)


def image_column(paths: Sequence[Path], spec: InputSpec, preprocessing: Preprocessing) -> ImageColumn:
    for path in paths:
        with opened_image(path):
            pass
    return ImageColumn(str(paths[0]), [path.absolute() for path in paths], spec, preprocessing)


def _pixels(path: Path, preprocessing: Preprocessing) -> Array:
    """Height by width by channels, from 0 to 255."""
    with opened_image(path) as stored:
        image = ImageOps.exif_transpose(stored) or stored
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255, not scale it
            image = Image.fromarray(np.clip(np.rint(np.asarray(image) / 257), 0, 255).astype(np.uint8))
        image = image.convert(
            "L" if preprocessing.channels == "grey" else "RGBA" if len(preprocessing.channels) == 4 else "RGB"
        )
        pixels = np.atleast_3d(np.asarray(_resized(image, preprocessing, path)))
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if preprocessing.channels.startswith("BGR") else pixels


def _resized(image: Image.Image, preprocessing: Preprocessing, path: Path) -> Image.Image:
    if preprocessing.size is None:
        return image
    height, width = preprocessing.size
    if image.size == (width, height) and not preprocessing.before_crop:
        return image
    if preprocessing.resize == "none":
        cause = f"is {image.height}x{image.width}, and the model takes {height}x{width}"
        raise InputError(cause, subject=path, remedy="leave out --resize none")
    if preprocessing.resize == "stretch":
        return image.resize((width, height), _FILTER)
    if preprocessing.resize == "pad":
        inner, corner = _padded(image.size, width, height)
        canvas = Image.new(image.mode, (width, height))
        canvas.paste(image.resize(inner, _FILTER), corner)
        return canvas
    # Only the part that the crop keeps is scaled, so a very long strip costs no more than a square.
    return image.resize((width, height), _FILTER, window(image.size, preprocessing))


def window(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[float, float, float, float]:
    """Left, top, right and bottom of what the model sees, in the pixels of an image of this width and height."""
    if preprocessing.size is None or preprocessing.resize in ("stretch", "none"):
        return 0, 0, *size
    height, width = preprocessing.size
    if preprocessing.resize == "pad":
        (full_width, full_height), corner = _padded(size, width, height)
        left, top = -corner[0], -corner[1]
    else:
        if isinstance(preprocessing.before_crop, tuple):
            full_height, full_width = preprocessing.before_crop
        else:
            factor = max(width / size[0], height / size[1], (preprocessing.before_crop or 0) / min(size))
            full_width, full_height = (int(side * factor + 1e-6) for side in size)
        left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    return (
        left * size[0] / full_width,
        top * size[1] / full_height,
        (left + width) * size[0] / full_width,
        (top + height) * size[1] / full_height,
    )


def _padded(size: tuple[int, int], width: int, height: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The size to which an image is scaled, and where its top left corner goes."""
    factor = min(width / size[0], height / size[1])
    inner = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
    return inner, ((width - inner[0]) // 2, (height - inner[1]) // 2)


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height, once the image is turned as its camera asks."""
    with opened_image(path) as image:
        is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_on_its_side else image.size


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"is over the limit of {MAX_PIXELS:,} pixels", subject=path, remedy="scale it down")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.mode == "F":
                remedy = "scale the values yourself, and save them as .npy"
                raise InputError("holds floats, whose range is not known", subject=path, remedy=remedy)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        cause = f"is not an image in a known format ({', '.join(_FORMATS)})"
        raise InputError(cause, subject=path, remedy="convert it, or take it out") from None
    except Exception as error:  # Pillow's decoders raise errors of almost every kind on a damaged file
        if isinstance(error, OSError) and error.filename:
            raise unreadable(path, error) from None
        cause = f"is a damaged image ({str(error)[:100] or type(error).__name__})"
        raise InputError(cause, subject=path, remedy="copy it again, or take it out") from None
