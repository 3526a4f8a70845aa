"""The options that say what a model is fed."""

from __future__ import annotations

import re
from typing import Any

import click

from bringup.cli.options import COUNT, WholeNumber, last_of_each, together

_IMAGE_OPTIONS = ("resize", "mean", "scale", "std", "channel_order", "layout")


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    """Numbers and fractions. Where semicolons part them, a comma is a decimal comma."""
    if text is None:
        return None
    plain = text.replace(",", ".") if ";" in text else text
    try:
        fractions = [word.partition("/") for word in re.findall(r"[^\s,;()\[\]]+", plain)]
        return tuple(float(above) / float(below or 1) for above, _, below in fractions)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number or a list of numbers, such as 0.485,0.456,0.406") from None


def parse_shape(text: str) -> tuple[str, list[int]]:
    """The name, which may be empty, and the sizes."""
    found = re.fullmatch(r"(?:(.*?)\s*(?::?=|:|(?=\[)))??\s*[\[(]?\s*(\d{1,18}(?:[\s,x]+\d{1,18})*)[\s,]*[\])]?", text)
    if not found:
        raise click.BadParameter(f"{text!r} is not a shape, such as input=1,3,224,224")
    return found[1] or "", [int(size) for size in re.findall(r"\d+", found[2])]


def _shapes(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]] | None:
    return last_of_each(parameter, map(parse_shape, texts)) or None


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_shapes,
    metavar="[NAME=]DIMS",
    help="Set the size of dynamic dimensions, such as input=1,3,224,224 or sequence=64. Repeatable.",
)

tokenizer_option = click.option(
    "--tokenizer",
    metavar="FILE_OR_NAME",
    help="Read --inputs as text, one sample a line, with this tokenizer: "
    "a tokenizer.json, or a name to download from Hugging Face.",
)

text_and_sound_options = together(
    tokenizer_option,
    click.option(
        "--sample-rate",
        type=COUNT,
        metavar="HZ",
        help="For audio files: the rate that the model expects, to which they are resampled. [default: 16000]",
    ),
)

input_options = together(
    click.option(
        "--inputs",
        multiple=True,
        type=click.Path(readable=False),
        metavar="[NAME=]PATH",
        help="The samples to feed the model: .npy, .npz or raw files, images, audio, a list of files, or a folder. "
        "Repeatable. [default: random values]",
    ),
    click.option(
        "--samples",
        type=COUNT,
        metavar="N",
        help="Use only the first N samples, or generate N random ones. [default: all, or 4 random ones]",
    ),
    click.option(
        "--seed", type=WholeNumber(min=0), default=0, metavar="N", help="The seed for random inputs. [default: 0]"
    ),
    shape_option,
    click.option(
        "--resize",
        metavar="HOW",
        help="For images: how to fit them to the model's input. One of crop, stretch, pad and none, "
        "or the size to scale to before a centre crop, such as 256 or 256x256. [default: crop]",
    ),
    click.option(
        "--mean",
        callback=_numbers,
        metavar="M[,M,M]",
        help="For images: the mean to subtract, on a scale of 0-1 or 0-255. "
        "[default: ImageNet's mean and standard deviation, or what suits a quantised input]",
    ),
    click.option(
        "--std",
        callback=_numbers,
        metavar="S[,S,S]",
        help="For images: the standard deviation to divide by, after subtracting the mean.",
    ),
    click.option(
        "--scale",
        callback=_numbers,
        metavar="S[,S,S]",
        help="For images: the factor to multiply by, after subtracting the mean, such as 1/255.",
    ),
    click.option(
        "--channel-order",
        type=click.Choice(["rgb", "bgr"], case_sensitive=False),
        help="For images: the order of colour channels that the model expects. [default: rgb]",
    ),
    click.option(
        "--layout",
        type=click.Choice(["nchw", "nhwc"], case_sensitive=False),
        help="The axis order of raw files and arrays, or the order in which the model expects images. "
        "[default: inferred from the shapes]",
    ),
)


def job_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The options of a command with `input_options`, as its job's keywords. The job has the defaults of the rest."""
    images = {name: options[name] for name in _IMAGE_OPTIONS if options[name] is not None}
    keywords = {**options, "inputs": list(options["inputs"]) or None, "images": images or None}
    return {name: value for name, value in keywords.items() if value is not None and name not in _IMAGE_OPTIONS}
