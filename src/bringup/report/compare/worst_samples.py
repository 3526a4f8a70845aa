"""A task's worst samples, as the page draws them. A stored result or a plug-in may give answers of any form."""

from __future__ import annotations

import colorsys
import io
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple, TypeAlias

import msgspec

from bringup.core.results.compare import TaskSample

_MAX_WORDS = 2000  # aligning them takes quadratic time
_MAX_SWATCHES = 30

_BoxRow: TypeAlias = tuple[float, float, float, float, int, float]
_FORMS = {"classes": list[int], "text": str, "tokens": list[str], "boxes": list[_BoxRow], "mask": list[list[int]]}
_KEYS = {
    "classes": "Red marks a top class that differs.",
    "text": "Red marks the words that differ.",
    "tokens": "Both models read the same tokens. Red is the first prediction in which they differ.",
    "boxes": "Each box has its class and score, and a class keeps its colour. Coordinates are read as x before y.",
    "mask": "Each class has its own colour, listed under the picture.",
}
_BOXES_ON_ANOTHER_SCALE = (
    "The boxes do not fit the input's width and height, so their place in the picture is not known. Both models' "
    "boxes are drawn on one blank frame, each with its class and score. The metrics compare them as they are."
)


class Span(NamedTuple):
    text: str
    differs: bool = False


class Box(NamedTuple):
    style: str
    caption: str


class Frame(NamedTuple):
    """The square that a panel shows, in fractions of the input's width and height."""

    low: float = 0
    high: float = 1


@dataclass(frozen=True)
class Panel:
    """One side's answer: a text, or else a drawing."""

    caption: str = ""
    spans: Sequence[Span] | None = None
    boxes: Sequence[Box] = ()
    mask: str = ""  # a data URL, as pictures are
    swatches: Sequence[tuple[int, str]] = ()  # the mask's largest classes, each with its colour
    background: str = ""


class Shown(NamedTuple):
    name: str
    panels: dict[str, Panel]  # by their titles
    picture: str  # the input, where it is not behind the panels


class Gallery(NamedTuple):
    key: str  # how to read it
    samples: list[Shown]


def gallery(worst: Sequence[TaskSample]) -> Gallery:
    """Without the samples whose answers are not of the form that their kind has."""
    readable = [(sample, answers) for sample in worst if (answers := _answers(sample))]
    frame = _frame([answers for sample, answers in readable if sample.kind == "boxes"])
    samples = []
    for sample, answers in readable:
        with suppress(LookupError, ValueError, OverflowError):
            samples.append(_shown(sample, answers, frame))
    keys = (_key(sample.kind, answers, frame) for sample, answers in readable[:1])
    return Gallery(next(keys, ""), samples)


def _answers(sample: TaskSample) -> dict[str, Any]:
    if sample.kind not in _FORMS or sample.reference is None or sample.candidate is None:
        return {}
    given = {"Reference": sample.reference, "Candidate": sample.candidate, "Truth": sample.truth}
    try:
        return {title: msgspec.convert(one, _FORMS[sample.kind]) for title, one in given.items() if one is not None}
    except msgspec.ValidationError:
        return {}


def _frame(answers: Sequence[dict[str, list[_BoxRow]]]) -> Frame:
    """The picture, unless the reference has a box outside it: then its coordinates are on some other scale."""
    expected, found = ([row for one in answers for row in one[side]] for side in ("Reference", "Candidate"))
    rows = expected or found
    if all(_is_inside(row, Frame()) for row in rows):
        return Frame()
    corners = [corner for row in rows for corner in row[:4]]
    margin = (max(corners) - min(corners)) / 20 or 1
    return Frame(min(corners) - margin, max(corners) + margin)


def _key(kind: str, answers: dict[str, Any], frame: Frame) -> str:
    if kind == "boxes" and frame != Frame():
        return _BOXES_ON_ANOTHER_SCALE
    if kind == "tokens" and all(token.strip().isdigit() for token in answers["Reference"]):
        return f"{_KEYS[kind]} Tokens are shown as their ids, unless the inputs are text and --tokenizer is given."
    return _KEYS[kind]


def _shown(sample: TaskSample, answers: dict[str, Any], frame: Frame) -> Shown:
    picture = _data_url("jpeg", sample.picture) if sample.picture else ""
    others = {"Reference": answers["Candidate"], "Candidate": answers["Reference"]}

    def panel(title: str, answer: Any) -> Panel:
        if sample.kind == "mask":
            return Panel(mask=_mask(answer), swatches=_swatches(answer), background=picture)
        if sample.kind == "boxes":
            return _boxes(answer, Frame() if title == "Truth" else frame, picture)
        return _WORDED[sample.kind](answer, others.get(title, answer))

    panels = {title: panel(title, answer) for title, answer in answers.items()}
    is_behind = any(one.background for one in panels.values())
    return Shown(sample.name or f"sample {sample.index}", panels, "" if is_behind else picture)


def _classes(classes: list[int], others: list[int]) -> Panel:
    rest = f" (next best: {', '.join(map(str, classes[1:]))})" if classes[1:] else ""
    return Panel(spans=[Span(f"class {classes[0]}", classes[:1] != others[:1]), Span(rest)])


def _text(text: str, other: str) -> Panel:
    words, other_words = text.split()[:_MAX_WORDS], other.split()[:_MAX_WORDS]
    spans = []
    for change, start, stop, _, _ in SequenceMatcher(None, words, other_words, autojunk=False).get_opcodes():
        if start < stop:
            spans += [Span(" ".join(words[start:stop]), change != "equal"), Span(" ")]
    return Panel("" if words else "empty", spans)


def _tokens(tokens: list[str], others: list[str]) -> Panel:
    same = next((at for at, token in enumerate(tokens) if [token] != others[at : at + 1]), len(tokens))
    first = "".join(tokens[same : same + 1]).replace("\n", "\N{RETURN SYMBOL}\n")
    spans = [Span("".join(tokens[:same])), Span(first, differs=True), Span("".join(tokens[same + 1 :]))]
    return Panel(spans=[span for span in spans if span.text])


def _boxes(rows: list[_BoxRow], frame: Frame, picture: str) -> Panel:
    boxes = []
    for *corners, label, score in reversed([row for row in rows if _is_inside(row, frame)]):  # the best on top
        left, top, right, bottom = (min(max((at - frame.low) / (frame.high - frame.low), 0), 1) for at in corners)
        place = f"left:{left:.1%};top:{top:.1%};width:{right - left:.1%};height:{bottom - top:.1%}"
        boxes.append(Box(f"{place};--colour:#{_colour(label).hex()}", f"{label}: {score:.2f}"))
    caption = {0: "no box", 1: "1 box"}.get(len(rows), f"{len(rows)} boxes")
    if outside := len(rows) - len(boxes):
        caption += f"; {outside} mostly outside, and not drawn"
    return Panel(caption, boxes=boxes, background=picture if frame == Frame() else "")


def _is_inside(row: _BoxRow, frame: Frame) -> bool:
    """By half of its area, since the box of an object at the edge may reach over it."""
    left, top, right, bottom = (min(max(corner, frame.low), frame.high) for corner in row[:4])
    touches = max(row[:2]) <= frame.high and min(row[2:4]) >= frame.low
    return touches and (right - left) * (bottom - top) >= (row[2] - row[0]) * (row[3] - row[1]) / 2


def _mask(rows: list[list[int]]) -> str:
    from PIL import Image

    labels = [label for row in rows for label in row]
    colours = {label: _colour(label) + b"\xff" if label >= 0 else bytes(4) for label in set(labels)}
    content = io.BytesIO()
    Image.frombytes("RGBA", (len(rows[0]), len(rows)), b"".join(map(colours.__getitem__, labels))).save(content, "PNG")
    return _data_url("png", content.getvalue())


def _swatches(rows: list[list[int]]) -> list[tuple[int, str]]:
    largest = Counter(label for row in rows for label in row if label >= 0).most_common(_MAX_SWATCHES)
    return [(label, f"#{_colour(label).hex()}") for label, _ in sorted(largest)]


def _colour(label: int) -> bytes:
    """Steps of the golden ratio keep the hues of neighbouring classes apart."""
    return bytes(round(255 * part) for part in colorsys.hsv_to_rgb((0.6 + label * 0.618) % 1, 0.85, 0.85))


def _data_url(format: str, content: bytes) -> str:
    return f"data:image/{format};base64,{b64encode(content).decode()}"


_WORDED: dict[str, Callable[[Any, Any], Panel]] = {"classes": _classes, "text": _text, "tokens": _tokens}
