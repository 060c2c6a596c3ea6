"""Opening a user's file, and refusing one of another shape."""

from typing import Any

import numpy as np

from facereduce.models.core.errors import ModelError
from facereduce.models.weights.files import UsersFile
from facereduce.models.weights.onnx_session import cpu_session

SIDE = 112
EXPECTED = (
    f"An embedder is one ONNX file with one float32 input [N, 3, {SIDE}, {SIDE}], for RGB from -1 to 1, "
    "whose first output is the embeddings [N, length]."
)


def checked_session(file: UsersFile) -> Any:
    """The file in ONNX Runtime, once it has embedded a crop."""

    def refusal(cause: str) -> ModelError:
        return ModelError(f"{file.path} {cause}. {EXPECTED}")

    model = file.checked_path().read_bytes()  # so that weights in other files, which its SHA-256 lacks, are refused
    try:
        session = cpu_session(model)
    except Exception as error:  # ONNX Runtime's errors have no common type
        raise refusal(f"cannot be loaded: {str(error).strip()[:300]}") from None
    inputs = session.get_inputs()
    try:
        (only,) = inputs
        output = session.run(None, {only.name: np.zeros((1, 3, SIDE, SIDE), np.float32)})[0]
    except Exception:
        raise refusal("takes " + " and ".join(f"{each.type} {each.shape}" for each in inputs)) from None
    if np.ndim(output) != 2 or len(output) != 1 or np.size(output) < 2:
        raise refusal(f"gives {list(np.shape(output))} for one crop")
    return session
