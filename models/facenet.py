"""facenet-pytorch's InceptionResnetV1, simplified for inference, and the crops that it is checked on."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import fx, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from facereduce.models.crops import face_crop
from facereduce.models.errors import ModelError

SAMPLE_FACES = {"eileen-collins.jpg": (180, 60, 269, 173), "grace-hopper.jpg": (174, 120, 356, 340)}


def load_folded(weights: Path) -> tuple[fx.GraphModule, nn.Linear]:
    """The convolutional trunk, with batch norm and residual scales folded in, and the layer after its mean."""
    from facenet_pytorch import InceptionResnetV1
    from facenet_pytorch.models.inception_resnet_v1 import BasicConv2d

    with torch.device("meta"):
        model = InceptionResnetV1().eval()
    try:
        state = torch.load(weights, "cpu", weights_only=True)
        state = {name: value.float() for name, value in state.items() if not name.startswith("logits.")}
        model.load_state_dict(state, assign=True)
    except Exception as error:  # unpickling fails in many ways
        raise ModelError(
            f"{weights} is not a state dict for facenet-pytorch's InceptionResnetV1: {str(error)[:200]}"
        ) from None
    model.requires_grad_(False)
    for module in list(model.modules()):
        if isinstance(module, BasicConv2d):
            module.conv, module.bn = fuse_conv_bn_eval(module.conv, module.bn), nn.Identity()
        elif hasattr(module, "scale"):
            module.conv2d.weight *= module.scale
            module.conv2d.bias *= module.scale

    layers = list(model.children())
    trunk = fx.symbolic_trace(nn.Sequential(*layers[: layers.index(model.avgpool_1a)]))
    for node in list(trunk.graph.nodes):
        module = trunk.get_submodule(node.target) if node.op == "call_module" else None
        if isinstance(module, nn.Identity) or node.name.startswith("mul"):
            node.replace_all_uses_with(node.args[0])
            trunk.graph.erase_node(node)
    trunk.recompile()
    return trunk, fuse_linear_bn_eval(model.last_linear, model.last_bn)


def standardised(crops: torch.Tensor) -> torch.Tensor:
    """uint8 [N, 160, 160, 3] -> float32 [N, 3, 160, 160], channels last."""
    return ((crops - 127.5) / 128).permute(0, 3, 1, 2)


def sample_crops(count: int, seed: int) -> np.ndarray:
    """Seeded variations in pose, light and sharpness of the two bundled portraits."""
    random = np.random.default_rng(seed)
    portraits = [(Image.open(str(files(__package__) / "samples" / name)), box) for name, box in SAMPLE_FACES.items()]
    crops = []
    for number in range(count):
        portrait, box = portraits[number % len(portraits)]
        size = box[2] - box[0]
        crop = Image.fromarray(face_crop(portrait, box + random.normal(0, 0.08 * size, 4)))
        blurred = int(random.choice([24, 48, 160, 160]))
        crop = crop.rotate(random.normal(0, 10)).resize((blurred, blurred)).resize(crop.size)
        for change in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
            crop = change(crop).enhance(random.uniform(0.6, 1.5))
        crops.append(np.asarray(ImageOps.mirror(crop) if random.random() < 0.5 else crop))
    return np.stack(crops)
