"""Compare the dumps of one case through the Python API, and print the seconds that each stage took, as JSON.

The command is a little quicker than their sum, since it imports the reports while another process measures.
"""

import gc
import json
import sys
import time
from importlib import import_module
from pathlib import Path

LIBRARIES = ("click", "jinja2", "ml_dtypes", "msgspec", "numpy", "rich.console")
OWN_MODULES = ("cli.compare", "jobs.compare.pipeline", "report.compare", "report.screen")


def main(case, output):
    gc.disable()  # as the command all but does
    ends = {"": time.perf_counter()}

    def end(stage):
        ends[stage] = time.perf_counter()

    def follow(step):
        """The first batch of layers ends the planning, and the last one the measuring."""
        planning = "reading the map and the files' headers, pairing and planning"
        if step.activity == "comparing":
            end("reading and measuring the tensors" if planning in ends else planning)

    for library in LIBRARIES:
        import_module(library)
    end("importing the libraries")
    for module in OWN_MODULES:
        import_module(f"bringup.{module}")
    end("importing bringup")
    result = import_module("bringup").compare(case / "truth", case / "dump", map=case / "model.om", progress=follow)
    end("judging, diagnosing and building the result")
    result.save(output)
    end("writing the JSON, the tables and the page")

    stages, moments = list(ends), list(ends.values())
    print(json.dumps({stage: moments[at + 1] - moments[at] for at, stage in enumerate(stages[1:])}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
