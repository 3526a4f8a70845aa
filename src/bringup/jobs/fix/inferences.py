"""Run the reference on samples, and another model on the same. With `--generate`, each decoding step is one run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bringup.accuracy.tasks.base import Sample
from bringup.accuracy.tasks.generation import DecodingSample
from bringup.core.graph import Graph
from bringup.core.keeper import Keeper
from bringup.core.tensor import Array, Feeds, Tensor, is_text
from bringup.formats.inputs import Samples, Shapes, feeds_for
from bringup.jobs.fix.criteria import Criteria
from bringup.runtimes.base import Session
from bringup.runtimes.decoding import Decoder, Decoding, Prompt, decode, narrower


class Inference(NamedTuple):
    """One run of the reference."""

    inputs: Feeds
    outputs: Mapping[str, Array]  # as real values
    sample: Sample
    prompt: Prompt | None = None  # on the first step of decoding one

    def kept_by(self, keeper: Keeper) -> Inference:
        def kept(tensors: Mapping[str, Array]) -> dict[str, Array]:
            return {name: keeper.keep(values) for name, values in tensors.items()}

        sample = replace(self.sample, feeds=kept(self.sample.feeds))
        return Inference(kept(self.inputs), kept(self.outputs), sample, self.prompt)


class SingleRuns:
    def __init__(self, reference: Graph, criteria: Criteria) -> None:
        self._reference, self._criteria = reference, criteria

    def of_reference(self, session: Session, samples: Samples) -> Iterator[Inference]:
        for index, inputs in enumerate(samples):
            feeds = feeds_for(self._reference, inputs)
            outputs = real_values(self._reference, session.run(feeds))
            yield Inference(inputs, outputs, self._criteria.sample(samples, index, feeds))

    def repeated(
        self, session: Session, graph: Graph, inferences: Iterable[Inference]
    ) -> Iterator[tuple[Inference, Feeds]]:
        """Each with the outputs that another model gives for it."""
        for inference in inferences:
            yield inference, session.run(self.first_feeds(graph, inference))

    def first_feeds(self, graph: Graph, inference: Inference) -> Feeds:
        return feeds_for(graph, inference.inputs, source=self._reference)


class DecodingRuns:
    """Both models read the same tokens, the reference's or the user's, and each keeps its own cache."""

    def __init__(
        self, reference: Graph, candidate: Graph, criteria: Criteria, steps: int, shapes: Shapes | None
    ) -> None:
        self._criteria, self._steps, self._shapes = criteria, steps, shapes
        self._decoders = Decoder(reference, shapes), Decoder(candidate, shapes)

    def of_reference(self, session: Session, samples: Samples) -> Iterator[Inference]:
        reference, index = self._decoders[0], 0
        for number, prompt in enumerate(map(reference.prompt, samples)):
            answer = self._criteria.answer(samples, number)
            steps = min(self._steps, len(answer) - 1) if answer else self._steps  # an answer's last token is not read
            for decoder in self._decoders:
                decoder.check_room(len(prompt.tokens), steps)
            prefill = narrower(*self._decoders).prefill(prompt.tokens)
            runs = decode(session.run, Decoding(reference, prompt.given), prefill, steps, answer)
            for step, (feeds, outputs, text, new, first_row) in enumerate(runs):
                sample = DecodingSample(index, feeds, None, samples.vocabulary, text, len(new), first_row)
                yield Inference(feeds, real_values(reference.graph, outputs), sample, None if step else prompt)
                index += 1

    def repeated(
        self, session: Session, graph: Graph, inferences: Iterable[Inference]
    ) -> Iterator[tuple[Inference, Feeds]]:
        decoder = Decoder(graph, self._shapes)
        for inference in inferences:
            if inference.prompt:
                decoding = Decoding(decoder, inference.prompt.given)
            new = _new_tokens(inference)
            outputs = session.run(decoding.feeds(new))
            decoding.advance(new, outputs)
            yield inference, outputs

    def first_feeds(self, graph: Graph, inference: Inference) -> Feeds:
        assert inference.prompt
        return Decoding(Decoder(graph, self._shapes), inference.prompt.given).feeds(_new_tokens(inference))


def _new_tokens(inference: Inference) -> Sequence[int]:
    assert isinstance(inference.sample, DecodingSample)
    return inference.sample.text[-inference.sample.new - 1 : -1]


def real_values(graph: Graph, tensors: Mapping[str, Array]) -> dict[str, Array]:
    numeric = {name: values for name, values in tensors.items() if not is_text(values.dtype)}
    return {name: Tensor(values, graph.info(name).quantization).real() for name, values in numeric.items()}
