from bringup.runtimes.worker.engine import silence_telemetry

silence_telemetry()  # some tests import a runtime themselves
