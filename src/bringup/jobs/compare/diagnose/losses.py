"""Outputs that are too poor, where the faults that were found explain little of it: weigh the sound layers too."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bringup.accuracy.effects import shortest_block, weigh_layers
from bringup.accuracy.thresholds import SERIOUS_SHARE
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import Suspect
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.diagnose.attribution import Block, injections, output_error_shares
from bringup.jobs.compare.diagnose.causes import explain, explain_untested, suspect_nodes
from bringup.jobs.compare.diagnose.output_error import error_to_explain
from bringup.jobs.compare.diagnose.suspects import ATTRIBUTION_SAMPLES, suspect_of
from bringup.jobs.compare.qparams import quantized_range
from bringup.jobs.compare.verdict import Verdict
from bringup.jobs.compare.verdict.findings import Finding, format_db
from bringup.measure.sums import decibels

LARGEST_LOSSES = 3
NEAR_LIMIT_DB = 10  # losses that leave an output this far above its limit are not why it fails
NOTABLE_SHARE = 0.01  # of the output error, for a sound layer to be named among the largest losses
BLOCK_SHARE = 1 / 2  # of the output error, that a block of layers must make where no one layer does
# Runs of the reference. Each reads all the weights, so a large model gets fewer: enough to halve down to one layer.
MAX_RUNS, MIN_RUNS, MAX_BYTES_READ = 160, 32, 64 << 30


def with_largest_losses(suspects: list[Suspect], verdict: Verdict, runner: Runner, progress: Progress) -> list[Suspect]:
    """The suspects as they are if they make most of the output error; or else among the largest losses, by effect."""
    weigher = _Weigher(verdict, runner, progress)
    if suspects and not weigher.others_matter_more(tuple(verdict.findings)):
        return suspects
    effects = weigher.effects()
    if not effects:
        return suspects or weigher.worst_own_errors()
    sound = sorted((index for index in effects if index not in verdict.findings), key=lambda index: -effects[index])
    largest, block = sound[:LARGEST_LOSSES], _block_of_losses(effects)
    shares = weigher.shares([*((index,) for index in largest), block])
    losses = [index for index in largest if _is_notable(effects, index, shares.get((index,), 0))] or largest[:1]

    ranked = [*suspects, *weigher.loss_suspects(losses, shares)]
    ranked.sort(key=lambda suspect: -effects.get(suspect.layer or 0, 0))
    if not block or any(shares.get((index,), 0) >= BLOCK_SHARE for index in losses):
        return ranked
    return [*ranked, weigher.block_suspect(block, shares.get(block))]


def _is_notable(effects: Mapping[int, float], layer: int, share: float) -> bool:
    """Repairing it alone gains something; or it would, if other layers did not ruin the outputs as well."""
    return share >= NOTABLE_SHARE or effects[layer] >= SERIOUS_SHARE / LARGEST_LOSSES * sum(effects.values())


def _block_of_losses(effects: Mapping[int, float]) -> Block:
    """Where no one layer stands out: the fewest in a row that make half of the loss."""
    layers, sizes = list(effects), list(effects.values())
    if max(sizes) >= SERIOUS_SHARE * sum(sizes):
        return ()
    return tuple(layers[position] for position in shortest_block(sizes, BLOCK_SHARE))


class _Weigher:
    def __init__(self, verdict: Verdict, runner: Runner, progress: Progress) -> None:
        self._verdict, self._plan, self._stats = verdict, verdict.plan, verdict.measurements.layers
        self._runner, self._progress, self._outputs = runner, progress, error_to_explain(verdict)
        model = self._plan.reference.model
        self._runs = min(max(MAX_BYTES_READ // max(1, model.size_bytes if model else 1), MIN_RUNS), MAX_RUNS)
        self._own_db = {
            index: stats.own.sqnr_db for index, stats in self._stats.items() if stats.own and not stats.own.identical
        }
        self._samples = self._worst_samples_first()[: max(1, self._runs // max(1, len(self._own_db)))]

    def others_matter_more(self, faulty: Block) -> bool:
        """Whether the other layers together do more to the outputs, and enough to count towards their failure.

        An output may also fail in one small channel, which its total error does not show.
        """
        if self._own_db.keys() <= set(faulty) or any(map(self._ruins_its_output, faulty)):
            return False
        damage = (*faulty, *self._clipped_by_damage())
        with_faults = with_others = 0.0
        for injection in injections(self._plan, map(self._runner.run_sample, self._samples), self._outputs):
            if any(self._is_unweighable(index) and index not in injection.errors for index in faulty):
                return False
            with_faults += injection.error_with(damage)
            with_others += injection.error_without(damage)
        is_serious = decibels(len(self._samples), with_others) < self._verdict.precision.output_db + NEAR_LIMIT_DB
        return with_others > with_faults and (is_serious or any(task.failed for task in self._verdict.tasks))

    def effects(self) -> dict[int, float]:
        """The output error that each layer makes alone, in running order."""
        totals: dict[int, float] = defaultdict(float)
        for injection in injections(self._plan, map(self._runner.run_sample, self._samples), self._outputs):
            self._progress(Step("weighing each layer's loss"))
            weighed = weigh_layers(list(injection.errors), injection.error_with, self._runs // len(self._samples))
            for index, effect in weighed.items():
                totals[index] += effect
        return dict(sorted(totals.items())) if any(totals.values()) else {}

    def shares(self, blocks: Sequence[Block]) -> dict[Block, float]:
        return output_error_shares(self._plan, map(self._runner.run_sample, self._samples), self._outputs, blocks)

    def worst_own_errors(self) -> list[Suspect]:
        """For a reference that cannot be run with errors added."""
        return [
            suspect_of(explain_untested(self._plan, self._plan.layers[index], self._loss(index)), index, None)
            for index in sorted(self._own_db, key=self._own_db.__getitem__)[:LARGEST_LOSSES]
        ]

    def loss_suspects(self, layers: Sequence[int], shares: Mapping[Block, float]) -> Iterator[Suspect]:
        run = self._runner.run_sample(self._samples[0])
        for index in layers:
            limit_db = self._verdict.judgements[index].limit_db
            limit_db = math.inf if limit_db is None else limit_db
            explanation = explain(self._plan, self._plan.layers[index], self._loss(index), run, limit_db)
            yield suspect_of(explanation, index, shares.get((index,)))

    def block_suspect(self, block: Block, share: float | None) -> Suspect:
        nodes = list(dict.fromkeys(name for i in block for name in suspect_nodes(self._plan, self._plan.layers[i])))
        return Suspect(
            nodes=nodes,
            cause="resolution",
            evidence=f"No one layer stands out, but the {len(block)} layers from {nodes[0]} to {nodes[-1]} "
            "together cause half of the output error.",
            remedy="Give this block more bits, or finer scales.",
            layer=next((index for index in block if index not in self._verdict.findings), block[0]),
            output_error_share=share,
        )

    def _clipped_by_damage(self) -> Iterator[int]:
        """The sound layers that a fault upstream drives out of their range. Their loss is that fault's doing."""
        for index in self._own_db:
            if self._verdict.judgements[index].status == "inherited" and self._is_mostly_clipping(index):
                yield index

    def _is_mostly_clipping(self, index: int) -> bool:
        stats = self._stats[index]
        return stats.in_range is not None and (stats.own or stats.total).error > 2 * stats.in_range.error

    def _ruins_its_output(self, index: int) -> bool:
        """Whether a failed output's own range cannot hold its values. Then it fails whatever the other layers do."""
        return self._verdict.findings[index].gross and any(layer.index == index for layer in self._outputs.outputs)

    def _is_unweighable(self, index: int) -> bool:
        """A fault that cannot be added as an error, such as a wrong shape or an overflow that the host hides."""
        return self._verdict.findings[index].is_fatal or index in self._own_db

    def _worst_samples_first(self) -> list[int]:
        measurements = self._verdict.measurements
        worst = sorted(stats.worst[:2] for stats in measurements.outputs.values() if stats.worst)
        for_task = [sample.index for task in self._verdict.tasks if task.failed for sample in task.result.worst]
        samples = dict.fromkeys([*for_task, *(sample for _, sample in worst), *sorted(measurements.samples)])
        return list(samples)[:ATTRIBUTION_SAMPLES]

    def _loss(self, index: int) -> Finding:
        """Where most of a sound layer's own error comes from."""
        layer, stats = self._plan.layers[index], self._stats[index]
        own = stats.own or stats.total
        lead = f"it is not broken, but it loses more than most. Layer SQNR is {format_db(own.sqnr_db)}"
        if self._is_mostly_clipping(index):
            return Finding("clipping", f"{lead}, mostly because its quantisation range clips its values")
        span = quantized_range(layer.qparams)
        if span and span.step * span.step / 12 * own.count > own.error / 2:
            return Finding("resolution", f"{lead}, mostly because its output is rounded in steps of {span.step:.3g}")
        if stats.floor and stats.floor.mostly_weights:
            return Finding("weights", f"{lead}, mostly because its weights are rounded")
        return Finding("resolution", f"{lead}, from rounding to {self._verdict.judgements[index].precision.name}")
