"""ONNX Runtime, as a worker should run it."""

from typing import Any


def cpu_session(model: bytes | str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker on each core
    options.log_severity_level = 3  # many exported models claim a batch of one, and would warn at every call
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
