from functools import cache

import pytest

from bringup.jobs.fix import job, timing
from bringup.jobs.fix import pipeline as engine
from bringup.runtimes import isolation
from tests.support import faults, networks


@cache
def _network(family):
    if family == "transformer":
        return networks.small_transformer()
    return networks.small_resnet() if family == "resnet" else networks.with_detector_head(networks.small_resnet())


def _untimed(_, models, **__):
    return timing.Timings([None] * len(models), None, [{}] * len(models), {})


@pytest.fixture
def quickly(monkeypatch):
    """Starting processes and timing take most of a small repair. The demo's test does both for real."""
    for module in (job, isolation):
        monkeypatch.setattr(module, "isolated", lambda call, argument, *, timeout_s, progress: call(argument, progress))
    monkeypatch.setattr(engine, "time_models", _untimed)


@pytest.fixture
def converted(tmp_path, quickly):
    """The paths of a reference, its candidate and their inputs."""

    def convert(family, form, fault=None):
        model, fault = _network(family), fault and faults.fault_named(family, fault)
        feeds = networks.sentences(8) if family == "transformer" else networks.images(8)
        return (
            networks.save_model(faults.reference_for(model, fault), tmp_path / "reference.onnx"),
            networks.save_model(faults.candidate(model, family, form, feeds, fault), tmp_path / "candidate.onnx"),
            networks.save_feeds(feeds, tmp_path / "inputs.npz"),
        )

    return convert
