"""facenet-pytorch's InceptionResnetV1, simplified for inference."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from facereduce.models.compute.devices import convolve_with_relu
from facereduce.models.core.errors import ModelError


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


class ConvolutionWithRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        conv: Any = self.conv
        return convolve_with_relu(maps, conv.weight, conv.bias, conv.stride, conv.padding)


def with_fused_relus(trunk: fx.GraphModule) -> fx.GraphModule:
    trunk = deepcopy(trunk)
    for node in list(trunk.graph.nodes):
        if node.op == "call_module" and node.target.endswith(".conv"):  # those of `BasicConv2d`
            (relu,) = node.users
            trunk.add_submodule(node.target, ConvolutionWithRelu(trunk.get_submodule(node.target)))  # type: ignore[arg-type]
            relu.replace_all_uses_with(node)
            trunk.graph.erase_node(relu)
    trunk.recompile()
    return trunk


def standardised(crops: torch.Tensor) -> torch.Tensor:
    """uint8 [N, 160, 160, 3] -> float32 [N, 3, 160, 160], channels last."""
    return ((crops - 127.5) / 128).permute(0, 3, 1, 2)
