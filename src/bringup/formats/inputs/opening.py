"""Open every form of input as `Samples`, checking all that can be checked before a model runs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bringup.core.errors import InputError
from bringup.core.graph import Graph
from bringup.core.tensor import Array
from bringup.formats.inputs.arrays import array_column, raw_column
from bringup.formats.inputs.audio import AudioColumn, audio_column, takes_waveform
from bringup.formats.inputs.discovery import FileFinder, Files, holds_sound, input_named, kind_of, may_be_text
from bringup.formats.inputs.preprocessing import ImageOptions, Preprocessing, preprocessing_for
from bringup.formats.inputs.samples import Column, Group, Samples
from bringup.formats.inputs.sentences import Vocabulary, text_columns
from bringup.formats.inputs.specs import InputSpec, Shapes, format_shape, input_specs, resolve_shapes
from bringup.formats.inputs.stored import InMemory, StoredArray, open_npy, open_npz, open_pb
from bringup.formats.inputs.synthetic import random_columns
from bringup.formats.inputs.tokens import cache_outputs, empty_cache, token_inputs

_Value: TypeAlias = str | os.PathLike[str] | Array
Inputs: TypeAlias = _Value | Mapping[str, _Value] | Sequence[_Value | Mapping[str, _Value]] | Samples | None

RANDOM_SAMPLES = 4

_Sources: TypeAlias = Mapping[str, Path | StoredArray]  # by input

_IMAGE_FLAGS = "pass --mean, --std or --scale, and --channel-order"


def open_inputs(
    inputs: Inputs,
    graph: Graph,
    *,
    images: ImageOptions | Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    samples: int | None = None,
    seed: int = 0,
    tokenizer: str | os.PathLike[str] | None = None,
    sample_rate: int | None = None,
    prompts: bool = False,
) -> Samples:
    """`samples` keeps the first so many, or says how many random ones to make where `inputs` is None.

    `prompts` are for a decoding loop: their ids have any length, and they may lack the inputs that the loop makes.
    """
    if sample_rate is not None and sample_rate < 1:
        raise InputError(
            f"{sample_rate} is not a sample rate", subject="--sample-rate", remedy="give it in Hz, such as 16000"
        )
    if samples is not None and samples < 1:
        raise InputError(f"{samples} is too few", subject="--samples", remedy="give 1 or more")
    if isinstance(inputs, Samples):
        return inputs[:samples]
    vocabulary = None if tokenizer is None else Vocabulary(tokenizer)
    if inputs is None:
        return replace(_random(graph, shapes, samples or RANDOM_SAMPLES, seed), vocabulary=vocabulary)
    if not graph.inputs:
        raise InputError("the model has no inputs", subject="--inputs", remedy="leave the option out")
    options = ImageOptions(**images) if isinstance(images, Mapping) else images or ImageOptions()
    specs = {spec.name: spec for spec in input_specs(graph, shapes)}
    opener = _Opener(graph, shapes, specs, options, vocabulary, sample_rate)
    if prompts:
        opener.take_prompts()
    return opener.open(list(inputs) if isinstance(inputs, list | tuple) else [inputs], samples)


def without_image_flags(note: str) -> str:
    """For a command that has no flags for images."""
    return note.replace(_IMAGE_FLAGS, "give its prepared inputs as .npy")


def _random(graph: Graph, shapes: Shapes | None, count: int, seed: int) -> Samples:
    notes = [
        f"No inputs were given, so random ones were used (seed {seed}). "
        "Accuracy on them can mislead, above all for a quantised model: give real ones with --inputs."
    ]
    resolved = resolve_shapes(graph, shapes)
    free = [
        f"{spec.name} {format_shape(resolved[spec.name])}"
        for spec in input_specs(graph, shapes)
        if not all(isinstance(size, int) for size in (spec.shape or ())[bool(spec.batch) :])
    ]
    if free:
        notes.append(f"Dynamic dimensions got default sizes: {_listed(free)}. To change them, use --shape.")
    group = Group("random", random_columns(graph, shapes, count, seed))
    return Samples([group], range(group.count), f"random values, seed {seed}", tuple(notes), random=True)


@dataclass
class _Opener:
    graph: Graph
    shapes: Shapes | None
    specs: dict[str, InputSpec]
    options: ImageOptions
    vocabulary: Vocabulary | None
    sample_rate: int | None
    made_later: set[str] = field(default_factory=set)  # by a decoding loop, so a sample may lack them
    prompts: bool = False
    notes: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    preprocessings: dict[str, Preprocessing] = field(default_factory=dict)

    def take_prompts(self) -> None:
        inputs = token_inputs(self.graph, self.shapes, subject="--generate")
        self.prompts, self.made_later = True, {spec.name for spec in (*inputs.made, *inputs.caches)}
        for spec in (inputs.ids, *inputs.made):
            if len(spec.shape or ()) == 2:
                self.specs[spec.name] = replace(spec, shape=(1, "tokens"), bounds=())

    def open(self, items: Sequence[Any], limit: int | None) -> Samples:
        finder = FileFinder(self._findable(items), self.notes)
        groups, count = [], 0
        for group in self._text(items, limit) or self._groups(self._sources(items, finder)):
            groups.append(group)
            count += group.count
            if limit and count >= limit:
                break
        if not groups:
            raise InputError("no inputs were given", subject="--inputs", remedy="leave it out to use random ones")
        if finder.left_out:
            self.notes.append(f"Left out, because they are not input files: {_listed(finder.left_out)}.")
        for name, preprocessing in self.preprocessings.items():
            if preprocessing.assumption:
                assumed = f"Images for {name!r} were normalised {preprocessing.assumption}"
                self.notes.append(f"{assumed}. If the model was trained otherwise, {_IMAGE_FLAGS}.")
        if not self.preprocessings and replace(self.options, layout=None) != ImageOptions():
            self.notes.append("The image options were not used: they apply to image files, and not to arrays.")
        origin = _listed([str(path) for path in self.paths]) or "arrays given in Python"
        description = "; ".join(
            [origin, *(f"images {preprocessing}" for preprocessing in dict.fromkeys(self.preprocessings.values()))]
        )
        chosen = range(min(count, limit or count))
        opened = Samples(groups, chosen, description, tuple(dict.fromkeys(self.notes)), tuple(self.paths))
        opened[0]  # a fault in the values shows now, before any model is loaded
        return replace(opened, vocabulary=self.vocabulary)

    def _findable(self, items: Sequence[Any]) -> list[str]:
        """Sound needs no input's name where the others are its mask."""
        others = [name for name in self.specs if "mask" not in name.lower()]
        if len(self.specs) == 1 or len(others) != 1 or not takes_waveform(self.specs[others[0]]):
            return list(self.specs)
        is_sound = all(isinstance(item, str | os.PathLike) and holds_sound(Path(item)) for item in items)
        return others if is_sound else list(self.specs)

    def _text(self, items: Sequence[Any], limit: int | None) -> list[Group]:
        """No group unless there is a tokenizer, and text for it. Other inputs come as NAME=FILE."""
        if self.vocabulary is None or not all(isinstance(item, str | os.PathLike) for item in items):
            return []
        files = [self._split_name(os.fspath(item)) for item in items]
        texts = [path for _, path in files if may_be_text(path)]
        if not texts:
            return []
        self.paths += [path for _, path in files]
        inputs = token_inputs(self.graph, self.shapes, subject="--tokenizer")
        columns: dict[str, Column] = {
            **text_columns(texts, self.vocabulary, self.graph, inputs, self.notes, limit=limit, prompts=self.prompts)
        }
        for name, path in files:
            if path not in texts and name is None:
                raise InputError(
                    "is not text, and does not say which input it is for", subject=path, remedy="give it as NAME=FILE"
                )
            if path not in texts and name:
                column = self._column(path, self.specs[name])
                columns[name] = _First(column, min(column.count, limit or column.count))
        return [self._group(columns)]

    def _sources(self, items: Sequence[Any], finder: FileFinder) -> Iterator[_Sources]:
        named: dict[str, list[Path]] = defaultdict(list)
        unnamed: list[Path] = []
        for index, item in enumerate(items):
            label = "inputs" if len(items) == 1 else f"inputs[{index}]"
            if isinstance(item, str | os.PathLike):
                name, path = self._split_name(os.fspath(item))
                (named[name] if name else unnamed).append(path)
                self.paths.append(path)
            elif isinstance(item, Mapping):
                yield self._by_input({key: self._value(value, f"{label}[{key}]") for key, value in item.items()}, label)
            else:
                yield self._by_input({"": self._value(item, label)}, label)
        if named and unnamed:
            cause = "has no input's name before it, as the other files have"
            raise InputError(cause, subject=unnamed[0], remedy="give each as NAME=FILE")
        found: Iterable[Files] = finder.named(named) if named else finder.unnamed(unnamed)
        for files in found:
            yield self._by_input(open_npz(files), str(files)) if isinstance(files, Path) else files

    def _split_name(self, argument: str) -> tuple[str | None, Path]:
        """NAME=FILE and NAME:=FILE give a file to one input."""
        name, marked, rest = argument.partition("=")
        if not marked or os.path.exists(argument):
            return None, Path(argument)
        found = input_named(name.removesuffix(":"), list(self.specs))
        if found is None and os.path.exists(rest):
            raise InputError(f"the model has no input {name!r}", subject=argument, remedy=self._listing)
        return (found, Path(rest).expanduser()) if found else (None, Path(argument))

    def _value(self, value: Any, label: str) -> Path | StoredArray:
        if isinstance(value, str | os.PathLike):
            self.paths.append(Path(value))
            return Path(value)
        try:
            return InMemory(label, np.asarray(value))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"is not an array: {error}", subject=label, remedy="pass a NumPy array") from None

    def _by_input(self, values: _Sources, subject: str) -> _Sources:
        names = list(self.specs)
        keys = {input_named(str(key), names): key for key in sorted(values, key=lambda key: key in self.specs)}
        keys.pop(None, None)
        if not keys and len(values) == len(names) == 1:
            keys = {names[0]: next(iter(values))}
        elif not keys and list(values) == [f"arr_{index}" for index in range(len(names))]:
            self.notes.append(f"The arrays have no names, so they went to the inputs in order: {_listed(names)}.")
            keys = dict(zip(names, values, strict=True))
        if not keys:
            held = f"its arrays are {_listed(list(map(repr, values)))}" if any(values) else "it is a single array"
            remedy = f"give an array for each input, by name; {self._listing}"
            raise InputError(f"has no array named after an input: {held}", subject=subject, remedy=remedy)
        if unused := [str(key) for key in values if key not in keys.values()]:
            self.notes.append(f"The model has no input for the arrays named {_listed(unused)}, so they were left out.")
        return {name: values[key] for name, key in keys.items() if name}

    def _groups(self, runs: Iterable[_Sources]) -> Iterator[Group]:
        """Image files are gathered until they fill the model's batch."""
        first = next(iter(self.specs.values()))
        batch = (first.batch or 1) if len(self.specs) == 1 and len(first.shape or ()) == 4 else 1
        waiting: list[Path] = []
        for sources in runs:
            source = sources.get(first.name)
            if batch > 1 and isinstance(source, Path) and kind_of(source) == "image":
                waiting.append(source)
            else:
                yield self._group({name: self._column(source, self.specs[name]) for name, source in sources.items()})
            if len(waiting) == batch:
                yield self._group({first.name: self._images(waiting, first)})
                waiting = []
        if waiting:
            yield self._group({first.name: self._images(waiting, first)})

    def _column(self, source: Path | StoredArray, spec: InputSpec) -> Column:
        layout = self.options.checked_layout
        if isinstance(source, Path):
            kind = kind_of(source)
            if kind == "image":
                return self._images([source], spec)
            if kind == "audio":
                return audio_column(source, spec, self.sample_rate, self.notes)
            if kind == "raw":
                return raw_column(source, spec, layout, self.notes)
            if kind == "npz":
                arrays = list(open_npz(source).items())
                matching = [array for key, array in arrays if len(arrays) == 1 or input_named(key, [spec.name])]
                if not matching:
                    raise InputError(f"has no array named {spec.name!r}", subject=source, remedy="check its names")
                source = matching[0]
            else:
                source = open_pb(source) if kind == "pb" else open_npy(source)
        return array_column(source, spec, layout, self.notes)

    def _images(self, paths: Sequence[Path], spec: InputSpec) -> Column:
        from bringup.formats.inputs.images import image_column  # Pillow is slow to import

        if spec.name not in self.preprocessings:
            self.preprocessings[spec.name] = preprocessing_for(spec, self.options, str(paths[0]))
        batch = (spec.batch or 1) if self.preprocessings[spec.name].batched else 1
        if len(paths) < batch:
            self.notes.append(f"The model takes {batch} images at once, so some were repeated to fill a batch.")
        return image_column(list(islice(cycle(paths), batch)), spec, self.preprocessings[spec.name])

    def _group(self, columns: dict[str, Column]) -> Group:
        labels = [column.label for column in columns.values()]
        subject = labels[0] if len(labels) == 1 else _common_origin(labels)
        self._check_counts(columns, subject)
        columns |= self._sound_masks(columns)
        columns |= self._empty_caches(columns, subject)
        return Group(self._short(subject), {name: columns[name] for name in self.specs if name in columns})

    def _sound_masks(self, given: Mapping[str, Column]) -> dict[str, Column]:
        sound = next((column for column in given.values() if isinstance(column, AudioColumn)), None)
        masks = [spec for name, spec in self.specs.items() if name not in given and "mask" in name.lower()]
        return {spec.name: replace(sound, spec=spec, is_mask=True) for spec in masks} if sound else {}

    def _check_counts(self, columns: Mapping[str, Column], subject: str) -> None:
        count = max(column.count for column in columns.values())
        if any(column.count not in (1, count) for column in columns.values()):
            counts = _listed([f"{column.count} for {name!r}" for name, column in columns.items()])
            raise InputError(
                f"the numbers of samples differ: {counts}",
                subject=subject,
                remedy="give every input the same number of samples",
            )
        if shared := [name for name, column in columns.items() if column.count < count]:
            self.notes.append(f"Only one value was given for {_listed(shared)}, so every sample uses it.")

    def _empty_caches(self, given: Mapping[str, Column], subject: str) -> dict[str, Column]:
        """Columns for the inputs that were given no values, which only a cache may lack."""
        missing = [spec for name, spec in self.specs.items() if name not in given and name not in self.made_later]
        states = cache_outputs(self.graph, missing) if any(self.specs[name].dtype.kind == "i" for name in given) else {}
        switches = [spec for spec in missing if spec.name == "use_cache_branch"]
        if needed := [str(spec) for spec in missing if not (spec.is_cache or spec in states or spec in switches)]:
            remedy = "give values for every input: an .npz by name, or NAME=FILE for each"
            raise InputError(f"has no values for the input {_listed(needed)}", subject=subject, remedy=remedy)
        caches: dict[str, Column] = {}
        for spec in missing:
            self.notes.append("No values were given for the model's caches, so they start empty.")
            caches[spec.name] = _Same(subject, empty_cache(spec))
        return caches

    def _short(self, label: str) -> str:
        """A sample's name leaves out the folder that the user named."""
        if len(self.paths) != 1:
            return label
        if label.startswith(folder := os.path.join(self.paths[0], "")):
            return label.removeprefix(folder)
        if label.startswith(archive := f"{self.paths[0]}["):
            return f"{self.paths[0].name}[{label.removeprefix(archive)}"
        return label if "[" in label else os.path.basename(label)

    @property
    def _listing(self) -> str:
        return f"the model's inputs are {_listed([str(spec) for spec in self.specs.values()])}"


@dataclass(frozen=True, eq=False)
class _Same:
    label: str
    values: Array
    count: int = 1

    def read(self, index: int) -> Array:
        return self.values


@dataclass(frozen=True, eq=False)
class _First:
    """As many of a column's values as `--samples` keeps."""

    column: Column
    count: int

    @property
    def label(self) -> str:
        return self.column.label

    def read(self, index: int) -> Array:
        return self.column.read(index)


def _common_origin(labels: Sequence[str]) -> str:
    """The archive that several arrays are in, or else the first of their files."""
    origins = {label.rpartition("[")[0] for label in labels}
    return origins.pop() if len(origins) == 1 and "" not in origins else labels[0]


def _listed(names: Sequence[str], shown: int = 4) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")
