"""The result of `compare`. A figure that is not finite or not known is None."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from bringup.core.location import SourceLocation
from bringup.core.results.base import Failure, Record, Result

Status: TypeAlias = Literal["ok", "suspect", "inherited", "skipped", "error"]
Cause: TypeAlias = Literal[
    "attribute", "shape", "weights", "layout", "operator", "clipping", "resolution", "overflow", "input", "kernel",
    "unknown",
]  # fmt: skip
WeightScales: TypeAlias = Literal["tensor", "channel", "block"]
Outcome: TypeAlias = Literal["identical", "compared", "nonfinite", "shape_mismatch", "empty", "missing", "unreadable"]

NOT_CHOSEN = "it is not among --outputs"  # an `Output.reason`
LOSSES_ADD_UP = "No single layer is broken, but the rounding errors of many add up."  # one of the `reasons`
CASE_SCRIPT = "reproduce.py"  # in the folder of an `ExtractedCase`
LAYER_TIMES_NOTE = "Layer times: "  # starts the note about them


class Metrics(Record, frozen=True, kw_only=True):
    cosine: float | None = None
    relative_euclidean: float | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    rmse: float | None = None
    max_rel: float | None = None
    mean_rel: float | None = None
    accumulated_rel: float | None = None
    kl: float | None = None
    std_reference: float | None = None
    std_candidate: float | None = None
    mean_reference: float | None = None
    mean_candidate: float | None = None
    sqnr_db: float | None = None  # None for identical tensors too: see the layer's `outcome`


class WorstSample(Record, frozen=True, kw_only=True):
    index: int
    sqnr_db: float | None = None
    cosine: float | None = None


class Histograms(Record, frozen=True, kw_only=True):
    """Equal bins from `low` to `high`, over an even spread of the first sample's values."""

    low: float
    high: float
    reference: list[int]
    candidate: list[int]
    outliers: tuple[float, float] | None = None  # the least and greatest value, if the end bins hold some beyond them


class Channels(Record, frozen=True, kw_only=True):
    """Error along one axis. Where there are many channels, an entry is the worst of `group` neighbours."""

    axis: int
    count: int
    group: int = 1
    own: bool = False  # of own error, or else of total error
    sqnr_db: list[float | None] = []


class Layer(Record, frozen=True, kw_only=True):
    reference: str  # the reference's tensor
    candidate: str  # the candidate's tensor that stands for it
    nodes: list[str] = []  # the reference's nodes between this pair of tensors and the pairs before it
    candidate_nodes: list[str] = []
    op: str = ""
    status: Status = "ok"  # "inherited" is damaged from upstream, and sound in itself
    outcome: Outcome = "compared"
    reason: str | None = None  # why it is skipped, an error or a suspect
    metrics: Metrics = Metrics()  # of the total error, which includes what the layer inherited
    own_sqnr_db: float | None = None  # None where it was not measured, and where `own_exact`
    own_exact: bool = False  # it has no own error at all
    expected_sqnr_db: float | None = None  # its floor: what the declared rounding alone would give
    excused_by: str | None = None  # the named rule that overruled a finding
    precision: str | None = None  # the coarsest type that it rounds to
    dtype: str | None = None  # of the candidate's tensor, or of the integers that it was quantised to
    shape: list[int] | None = None
    candidate_shape: list[int] | None = None
    nan_count: int = 0  # in the candidate, where the reference has none; likewise `inf_count`
    inf_count: int = 0
    paired_by: str = "name"  # the evidence for the pair, such as "weights", "structure" or "position"
    pair_confidence: float = 1.0  # it ranks that evidence, and is no probability
    upstream: list[int] = []  # the layers that feed it, as indices into `layers`
    worst_sample: WorstSample | None = None
    histograms: Histograms | None = None
    channels: Channels | None = None
    reference_time_us: float | None = None
    candidate_time_us: float | None = None
    source: SourceLocation | None = None  # of the node that does its work
    error_share: float | None = None  # of all the layers' own errors, each taken against its own output's power
    time_share: float | None = None  # of all the layers' times in the candidate


class Module(Record, frozen=True, kw_only=True):
    """A part of the model's hierarchy. Its counts and shares take in the modules below it."""

    name: str  # the last part of its path. Empty for the model itself
    parent: int | None = None  # an index into `modules`
    layers: list[int] = []  # those directly in it
    layer_count: int = 0
    suspect_count: int = 0
    error_share: float | None = None
    time_share: float | None = None


class Output(Record, frozen=True, kw_only=True):
    """An output of the reference."""

    name: str
    candidate: str = ""
    checked: bool = True  # whether it was compared. Older results have rows only for the paired outputs
    reason: str | None = None  # why it was not checked, or why it fails
    metrics: Metrics = Metrics()
    top1_agreement: float | None = None  # None for an output that is no set of class scores
    top5_agreement: float | None = None  # how often the reference's answer is among the candidate's best five
    decisions: int = 0  # how many answers those shares are taken over
    worst_sample: WorstSample | None = None


class TaskSample(Record, frozen=True, kw_only=True):
    """One of a task's worst samples. Each side's answer is plain data, whose form goes by `kind`:

    classes  a list of class indices, the best first
    boxes    a list of [left, top, right, bottom, class, score], in fractions of the input's width and height
    mask     rows of class indices, thinned out to a small size
    text     a string
    tokens   a list of strings, one a token
    """

    index: int
    loss: float  # the larger, the more the two sides differ
    kind: str = ""  # empty where there is no answer to show
    reference: Any = None
    candidate: Any = None
    truth: Any = None
    name: str = ""
    picture: bytes = b""  # a small JPEG of the input, where that is one image


class TaskResult(Record, frozen=True, kw_only=True):
    """How well the candidate does one of the model's jobs."""

    name: str
    guessed: bool = False
    guessed_from: str = ""  # what in the graph shows it
    outputs: list[str] = []
    figures: dict[str, float | None] = {}
    intervals: dict[str, tuple[float, float]] = {}  # 95%
    limits: dict[str, float] = {}
    at_most: list[str] = []  # the limits that are greatest values. The others are least values
    passed: bool = False  # whether the task and the outputs that it reads hold
    samples: int = 0
    headline: str = ""  # follows the candidate's name: "finds 0 of 54 boxes"
    failures: list[str] = []
    unmeasured: str | None = None  # why the samples gave it nothing to judge
    worst: list[TaskSample] = []


class Suspect(Record, frozen=True, kw_only=True):
    nodes: list[str]  # the reference's names
    cause: Cause
    evidence: str
    remedy: str = ""
    layer: int | None = None  # an index into `layers`
    output_error_share: float | None = None  # of the output's error, what goes away when this layer alone is right
    weight_scales: WeightScales | None = None  # where its weights are right, but coarsely rounded: what has a scale
    source: SourceLocation | None = None


class Difference(Record, frozen=True, kw_only=True):
    """What differs between the two files in outputs, wiring, attributes, opsets or small constants."""

    nodes: list[str] = []
    what: str
    exercised: bool | None = None  # whether it changed a value on the samples. None where that is not known


class Unpaired(Record, frozen=True, kw_only=True):
    reference: list[str] = []
    candidate: list[str] = []


class Side(Record, frozen=True, kw_only=True):
    path: str
    format: str = ""
    runtime: str | None = None  # None for a dump
    variant: str | None = None
    weight_bits: list[int] = []  # as in `inspect`


class Export(Record, frozen=True, kw_only=True):
    """How a reference that only its framework can run was exported to ONNX, and how that held against the framework."""

    framework: str
    samples: int = 0
    sqnr_db: float | None = None  # the least of any output. None where they are equal, or were not compared
    cached: bool = False
    outputs_only: str | None = None  # why the export was not used, so that only the framework's outputs were
    at_fault: bool = False  # that reason is a finding
    caveats: list[str] = []


class Element(Record, frozen=True, kw_only=True):
    index: list[int]
    reference: float | None
    candidate: float | None
    abs_error: float | None
    rel_error: float | None


class Examination(Record, frozen=True, kw_only=True):
    """The worst elements of one layer."""

    layer: int
    sample: int = 0
    by_abs_error: list[Element] = []
    by_rel_error: list[Element] = []


class ExtractedCase(Record, frozen=True, kw_only=True):
    """What `--extract` wrote."""

    folder: str | None = None  # None where nothing was
    files: list[str] = []
    reproduces: bool = False  # the files were run, and showed the fault
    summary: str


class CompareResult(Result, frozen=True, kw_only=True, tag="compare"):
    verdict: Literal["pass", "fail"]
    reasons: list[str] = []  # why it fails, in plain sentences
    reference: Side
    candidate: Side
    method: Literal["own-error", "error-growth"] = "own-error"  # "error-growth" if the reference cannot be cut
    coverage: float = 0.0  # the share of the reference's nodes that were measured, less those for constants and shapes
    samples: int = 0
    sample_names: list[str] = []
    inputs: str = ""  # where the samples came from, and how images were prepared
    selected_metrics: list[str] = []
    limits: dict[str, float] = {}
    undisturbed: bool | None = None  # whether exposing the candidate's tensors left its outputs as they were
    suspects: list[Suspect] = []  # the worst first
    tasks: list[TaskResult] = []
    outputs: list[Output] = []
    differences: list[Difference] = []
    layers: list[Layer] = []
    modules: list[Module] = []  # each after its parent. Empty where the model has no hierarchy
    unpaired: Unpaired = Unpaired()  # the nodes that no pair covers
    examined: list[Examination] = []
    extracted: ExtractedCase | None = None
    failure: Failure | None = None  # of a runtime that refused the model, crashed or hung
    export: Export | None = None

    @property
    def has_finding(self) -> bool:
        return self.verdict == "fail"
