from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from bringup.cli.delivery import deliver
from bringup.cli.input_options import input_options, job_arguments, text_and_sound_options
from bringup.cli.measure_options import runtime_options
from bringup.cli.options import (
    COUNT,
    PATH,
    hash_option,
    memory_option,
    result_options,
    target_options,
    trust_option,
    weights_option,
)
from bringup.cli.task_options import generate_option, label_options, outputs_option, task_options


@click.command("compare")
@click.argument("reference", type=PATH)
@click.argument("candidate", type=PATH)
@input_options
@text_and_sound_options
@generate_option
@click.option(
    "--map",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A file that says which tensors correspond: an Ascend .om or its JSON, AMCT's fusion rules, "
    "or a CSV of name pairs. Repeatable. [default: matched automatically]",
)
@weights_option
@trust_option
@click.option(
    "--runtime",
    metavar="NAME[:DEVICE]",
    help="The runtime that runs the candidate, such as openvino or onnxruntime:qnn. "
    "[default: chosen by the file's format]",
)
@click.option(
    "--reference-runtime",
    metavar="NAME[:DEVICE]",
    help="The runtime that runs the reference, always on this machine. [default: chosen by the file's format]",
)
@target_options
@runtime_options
@click.option(
    "--metrics",
    multiple=True,
    metavar="NAMES",
    help="The metrics to report for each tensor, such as cosine,sqnr,kl,std, or all. [default: all but kl and std]",
)
@click.option(
    "--precision",
    metavar="TYPE",
    help="The number format that the candidate computes in, if its file does not say, such as float16, bfloat16, "
    "int16 or int8.",
)
@task_options
@label_options
@click.option(
    "--min-cosine",
    type=float,
    metavar="X",
    help="Fail if an output's cosine similarity to the reference is below this.",
)
@click.option(
    "--min-sqnr",
    type=float,
    metavar="DB",
    help="Fail if an output's signal-to-quantisation-noise ratio (SQNR, in dB; higher is better) is below this. "
    "[default: set by the task and the precision]",
)
@click.option(
    "--min-top1",
    type=float,
    metavar="SHARE",
    help="Fail if the two models give the same top-1 class for less than this share of the samples (0 to 1).",
)
@click.option(
    "--min-coverage",
    type=float,
    metavar="SHARE",
    help="Accept a candidate or dump that covers only part of the reference, "
    "if it covers at least this share of its nodes (0 to 1).",
)
@outputs_option
@click.option(
    "--examine",
    multiple=True,
    metavar="NAME",
    help="List the elements of this node or tensor that differ most. Repeatable.",
)
@click.option("--top", type=COUNT, metavar="N", help="How many elements --examine lists. [default: 20]")
@click.option(
    "--layer-times/--no-layer-times",
    default=None,
    help="Also measure each layer's time. [default: only when a layer is suspected]",
)
@click.option(
    "--extract",
    type=PATH,
    metavar="DIR",
    help="Write the first suspect layer to this folder as a model of its own, with a script that reproduces the error.",
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Spread the work over the Dask cluster whose scheduler has this address."
)
@memory_option
@hash_option
@result_options
def command(output: Path | None, as_json: bool, **options: Any) -> int:
    """Name the layer that broke a converted model, and why.

    REFERENCE is the original and CANDIDATE the conversion. Each is a model, or a folder of dumped tensors. The exit
    code is 1 if the comparison fails.

    \b
    bringup compare resnet50.onnx resnet50_int8.onnx --inputs photos/
    bringup compare model.onnx model.tflite --inputs x.npy --target ssh://root@board
    bringup compare ground_truth/ npu_dump/ --map resnet50.om
    """
    from bringup.jobs.compare import compare

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's pool would spin on the cores that read two dumps
    given = job_arguments(options)
    return deliver("compare", lambda run: compare(**given, progress=run.progress), output=output, as_json=as_json)
