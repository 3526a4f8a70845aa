"""The options that say what a model's outputs are for."""

from __future__ import annotations

import click

from bringup.cli.options import COUNT, PATH, together

task_options = together(
    click.option(
        "--task",
        metavar="NAME",
        help="What the model does, which decides how its outputs are scored: classification, segmentation, detection, "
        "embedding, ctc, generation, tensor, or your own FILE.py:FUNCTION. [default: guessed from the graph]",
    ),
    click.option(
        "--limit",
        multiple=True,
        metavar="METRIC=VALUE",
        help="Replace the pass limit of one of the task's metrics, such as f1=0.9 or 'error<=0.1'. Repeatable.",
    ),
)

label_options = together(
    click.option(
        "--labels",
        type=PATH,
        help="The ground truth, to score both models against: "
        "a CSV or text file, class folders, masks, COCO JSON or transcripts.",
    ),
    click.option(
        "--class-names",
        type=PATH,
        metavar="FILE",
        help="The model's class names in order, one a line. Needed when --labels has names, not indices.",
    ),
)
outputs_option = click.option(
    "--outputs",
    multiple=True,
    metavar="NAME",
    help="Judge only this output of the reference model. Repeatable. [default: all outputs]",
)

generate_option = click.option(
    "--generate",
    type=COUNT,
    metavar="N",
    help="For a language model: decode N tokens after each prompt through its KV cache, and compare them.",
)
