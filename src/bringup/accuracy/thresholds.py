"""Every chosen number that can change a verdict, with its reason. The table by number format is in `precision`.

A limit that can be measured on the user's own model is measured, and has no place here.
tests/jobs/compare/test_thresholds.py has, for each number, a case that needs it and one that it must not excuse.
"""

import math
from typing import NamedTuple

# A layer against its floor, which is the error that its declared rounding must cause. Margins are ratios of power.

FLOOR_MARGIN = 4  # 6 dB, or one bit. A zero point that is off by one stands 11 dB over the floor
SLICE_MARGIN = 50  # for a row or a channel: among thousands, some stray much further than the whole does
RUINED_SLICE_DB = 12  # and it must have lost nearly all its digits, since the whole has been found sound
FEW_VALUES = 16  # the error of fewer is largely chance, so their margin widens
FLOOR_DRAWS = 8  # runs with random errors, of which the noisiest counts
KERNEL_BITS_LOST = 8  # of float32's 24, to the order of sums and to approximate functions
STAND_IN_DB = 3  # a sample this near to a layer's worst may stand in for it, which saves running many again
MASKED = -9000.0  # attention masks use -10000 or less
VANISHES_IN_SOFTMAX = -60.0  # and whatever is this far down leaves a softmax as zero, so it may stand for one

# Without a reference that can be cut, a layer is judged by how much the error grows in it.

GROWTH_DB = 12  # how much worse than its inputs a sound layer's output may be
AMPLIFIED_DB = 15  # and how much more, for an operator that magnifies error, such as Softmax

# Ranges. A badly chosen range is inside its own floor, so it has checks of its own.


class Levels(NamedTuple):
    """Layer SQNR under which there is a finding, in dB above the least that the table allows its precision."""

    mild: float  # a fault only if the outputs suffer from it
    severe: float
    gross: float  # a fault even on inputs that the model was not calibrated for


WASTED_RANGE = 8  # a range this many times wider than its values has thrown three bits away
SHORT_RANGE = 2.2  # values that span this many times the range are badly clipped; new samples overshoot by less
GROSSLY_SHORT_RANGE = 3.3  # random inputs overshoot by less than this
CLIPPING_DB = Levels(mild=3, severe=14, gross=6)  # severe and gross need a short range too
WASTED_RANGE_DB = Levels(mild=18, severe=12, gross=4)
# A range that could be no narrower is no mistake, so its loss is never more than mild.
FULL_RANGE_DB = Levels(mild=-4, severe=-math.inf, gross=-4)  # outliers fill it
GIVEN_RANGE_DB = Levels(mild=-8, severe=-math.inf, gross=-8)  # the operator or its input sets it
COARSE_WEIGHTS_DB = -2  # for weights that fill their range, as under one scale for unlike channels
ROUNDED_AWAY_DB = 6  # a part of a tensor that is left at less, and is smaller than one step, has been lost
WEAK_CHANNEL = 1000  # in an output, channels with this much less power than the strongest hold another quantity
WEAK_RUN = 1 / 6  # if at least this share of all channels lie side by side

# The rules that overrule a finding, or drop a pair.

SATURATED_BIAS = (0.99, 1 - 1e-6)  # of int32's limit. ONNX Runtime's quantiser stops just short; an overflow does not
DEAD_CHANNEL = 1e-3  # of the largest scale among a layer's weights
IN_PLACE_GAIN_DB = 10  # how much better than a suspect the layer that overwrote or undid it must be
READER_GAIN_DB = 30  # and how much better its readers, to show that they read other values
RECOVERED_DB = (6, 60)  # the least SQNR at which a difference counts as undone, and the most that is asked for

# Outputs.

# Where the task is not known, the least SQNR of an output, and of a sound sample, row or channel of one. Of 72
# conversions, the sound ones were above 11 dB, and those that losses had ruined in all their values under 10.
MIN_OUTPUT_DB = 10
MIN_CACHE_DB = 1  # a cache of zeros stands at 0 dB, and no later token excuses one that is no better
SOFTMAX_DB = 8  # by which probabilities may be worse than that, since a softmax magnifies near-ties
NEGLIGIBLE_DB = 30  # under the limit of an output of size 1: an error so small is none, whatever its SQNR
SLICE_ERROR_DB = 10  # by which a poor slice's error must pass that of every sound slice
SLICE_SQNR_GAP_DB = 30  # or, in floating point, by which its SQNR must fall short of theirs
MIN_SLICE_VALUES = 8  # fewer can all be small, or all be far off, by chance
MIN_COUNT_SHARE = 0.5  # of the detections that the other side finds, over all samples
MIN_INDICES = 16  # of fewer, one near-tie can change most
EXPORT_CHANGED_INDICES = 0.01  # between a framework and its export, both in float, only exact near-ties change
HIDDEN_FAULT_DB = 10  # how much better exposing tensors must make an output, to say that it hides a faulty fusion

# Changed top-1 answers. A sound int8 ResNet-50 changes a third of its answers on crops with no clear class, at 10 dB
# between the classes. With one scale for each weight tensor it changes half, at 3 dB.

SOUND_NOISE = 0.75  # of the scores' standard deviation: the most that sound rounding adds to the leading scores
BASE_CHANGE_RATE = 0.02  # the chance that even a clear answer changes
SIGNIFICANCE = 0.005  # changes that are less likely than this are no near-ties
MIN_CENTRED_SQNR_DB = 5.5  # of the scores less their mean
CENTRED_SQNR_DEVIATION_DB = 2  # by which that varies from one sample to the next
MANY_CLASSES = 10  # with fewer, that figure is largely chance

# Tasks: the limits to start from, which --limit replaces.

MIN_MIOU = 0.9
MIN_F1 = 0.85
MIN_COSINE = 0.9  # of the worst embedding. MiniLM in int4 reaches 0.955, which is an ordinary loss
MAX_ERROR_RATE = 0.1
MIN_BOX_SCORE = 0.25  # a box that scores less is no detection, as Ultralytics has it
MATCH_IOU = 0.5  # boxes of one class that overlap so much show the same object, as in PASCAL VOC
DUPLICATE_IOU = 0.7  # the most overlap that the usual settings of suppression leave

# Blame and causes.

SERIOUS_SHARE = 0.3  # of the output error, for a mild finding to count as a fault, and for one layer to stand out
