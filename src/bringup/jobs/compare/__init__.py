"""Compare a candidate with its reference, and name the layers at fault.

`job.py` checks the arguments. `pipeline.py` has the steps, and is the file to read next. These words are used
throughout:

side         The *reference*, which is trusted, or the *candidate*, which was converted from it. Each is a model, or
             a *dump*: a folder of the tensors that an earlier run saved, as on a device.
pair         A tensor of the reference, and the candidate's tensor that should hold the same values.
layer        A pair, with the nodes that compute it from the pairs before it. Its *readers* are the layers it feeds.
SQNR         Signal-to-quantisation-noise ratio, in dB; higher is better. Every name that ends in `_db` is one, or a
             difference of two. `signal`, `error` and `noise` are sums of squares.
total error  The difference between a layer's two tensors, which includes the errors of all layers before it.
own error    The error that a layer adds: the candidate's tensor against what the reference's nodes compute from the
             candidate's inputs. Reports call its SQNR *layer SQNR*. To measure it, the reference's graph is *cut* at
             every pair, so that each layer can be fed separately.
floor        The own error that the candidate's declared rounding (its scales and float types) must cause in a layer.
             It is measured by rounding the reference in the same way. Reports call its SQNR *expected SQNR*.
the table    Fixed SQNR limits for each number format, in `accuracy/precision.py`. `Precision.layer_db` is the one
             that stands in where a floor cannot be measured.
sound        Converted correctly: with no more error than rounding explains. A sound layer's own error is a *loss*.
step         Of a quantised tensor, the gap between neighbouring values: its scale. Its *range* is all that it holds.
observed     Run with inner tensors *exposed* as extra outputs. That stops a runtime from fusing across them, so the
             outputs are judged on a second, *unobserved* run.
finding      A symptom in a layer's statistics, such as an own error well above its floor. A rule may *excuse* it.
suspect      A layer that the result blames, with a *cause* that an experiment has confirmed where it can.
task         What the outputs are for, such as detection. Its *figures*, such as F1, have limits of their own.

docs/internals/compare.md explains the method at length.
"""

from bringup.jobs.compare.job import compare, run_request
from bringup.jobs.compare.memory.estimate import MemoryEstimate, estimate_memory
from bringup.jobs.compare.request import CompareRequest, SideRequest
from bringup.jobs.compare.timed_layers import with_given_times

__all__ = [
    "CompareRequest",
    "MemoryEstimate",
    "SideRequest",
    "compare",
    "estimate_memory",
    "run_request",
    "with_given_times",
]
