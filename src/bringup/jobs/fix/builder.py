"""The candidate, with what it takes to turn any recipe into a model file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from bringup.core.model import Model
from bringup.core.progress import Step
from bringup.core.results.compare import CompareResult
from bringup.core.tensor import Array
from bringup.jobs.fix import files
from bringup.jobs.fix.block_scales import Blocks
from bringup.jobs.fix.block_weights import BlockSite, block_site, quantised
from bringup.jobs.fix.calibration import CalibrationStats, calibrate, mean_squares
from bringup.jobs.fix.evaluator import Evaluator
from bringup.jobs.fix.inferences import real_values
from bringup.jobs.fix.layer_pairs import LayerPairs
from bringup.jobs.fix.recipe import Recipe, apply

_PER_CHANNEL_OPSET = 13


class Builder:
    """Holds both models at one opset, so that nodes can move from the reference into the candidate."""

    def __init__(self, evaluator: Evaluator, candidate: Model, diagnosis: CompareResult) -> None:
        self.evaluator, self.original = evaluator, candidate
        quantised = any(info.quantization for info in candidate.graph.tensors.values())
        opset = max(files.opset_of(candidate), _PER_CHANNEL_OPSET * quantised)
        self.reference = files.at_opset(evaluator.reference, opset)
        if files.opset_of(self.reference) > opset:  # it uses newer operators, so the candidate must move instead
            opset = files.opset_of(self.reference)
        self._base = files.at_opset(candidate, opset)
        self.pairs = LayerPairs(self.reference.graph, self._base.graph, diagnosis)
        self._blocks: dict[tuple[str, int], Blocks] = {}

    @cached_property
    def statistics(self) -> CalibrationStats:
        return calibrate(self._reference_runs(self.pairs.layers, "measuring the reference's ranges"))

    @cached_property
    def block_sites(self) -> dict[str, BlockSite]:
        """The layers whose weights have a scale for each block."""
        pairs = self.pairs
        sites = {name: block_site(pairs.reference, pairs.candidate, pair) for name, pair in pairs.layers.items()}
        return {name: site for name, site in sites.items() if site}

    @cached_property
    def _importance(self) -> dict[str, Array]:
        """For each tensor that such weights multiply, the mean square of each of its columns."""
        sources = dict.fromkeys(site.source for site in self.block_sites.values() if site.source)
        return mean_squares(self._reference_runs(sources, "measuring inputs"), sources)

    def _reference_runs(self, tensors: Iterable[str], activity: str) -> Iterator[tuple[str, Array]]:
        """The real values of these tensors, for one example after another."""
        evaluator, reference = self.evaluator, self.reference
        with evaluator.on_host(reference, [name for name in tensors if name not in reference.graph.inputs]) as session:
            for done, example in enumerate(evaluator.examples):
                evaluator.progress(Step(activity, done, len(evaluator.examples)))
                yield from real_values(reference.graph, evaluator.run(session, reference, example)).items()

    def _quantised(self, layer: str, bits: int) -> tuple[BlockSite, Blocks]:
        site = self.block_sites[layer]
        if (layer, bits) not in self._blocks:
            self.evaluator.progress(Step("quantising weights"))
            importance = self._importance.get(site.source or "")
            blocks = quantised(site, self.reference.graph, bits, importance)
            keep = self.evaluator.memory.keeper.keep
            self._blocks[layer, bits] = Blocks(keep(blocks.codes), keep(blocks.scale), keep(blocks.zero_point), bits)
        return site, self._blocks[layer, bits]

    def build(self, recipe: Recipe) -> Model:
        if recipe == Recipe():
            return self.original
        statistics = self.statistics if recipe.ranges or recipe.weights else CalibrationStats()
        blocks = [self._quantised(layer, bits) for layer, bits in recipe.blocks.items() if layer not in recipe.replaced]
        return self.evaluator.write(self._base, apply(recipe, self.pairs, statistics, blocks))
