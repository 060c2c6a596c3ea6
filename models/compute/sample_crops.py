"""Face crops on which a faster form of a network is compared with the exact one."""

from importlib.resources import files

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

from facereduce.models.compute.protocols import Network

SAMPLE_FACES = {"eileen-collins.jpg": (180, 60, 269, 173), "grace-hopper.jpg": (174, 120, 356, 340)}
LEAST_COSINE = 0.993


def sample_crops(count: int, side: int, seed: int) -> Tensor:
    """Seeded variations in pose, light and sharpness of the two bundled portraits, as uint8 [count, side, side, 3]."""
    random = np.random.default_rng(seed)
    samples = files("facereduce.models") / "samples"
    portraits = [(Image.open(str(samples / name)), box) for name, box in SAMPLE_FACES.items()]
    crops = []
    for number in range(count):
        portrait, face = portraits[number % len(portraits)]
        start, stop = (face + random.normal(0, 0.08 * (face[2] - face[0]), 4)).reshape(2, 2)
        margin = (stop - start) / 8
        crop = portrait.crop((*(start - margin).astype(int), *(stop + margin).astype(int)))
        crop = crop.resize((side, side), Image.Resampling.BILINEAR)
        blurred = int(random.choice([24, 48, side, side]))
        crop = crop.rotate(random.normal(0, 10)).resize((blurred, blurred)).resize(crop.size)
        for change in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
            crop = change(crop).enhance(random.uniform(0.6, 1.5))
        crops.append(np.asarray(ImageOps.mirror(crop) if random.random() < 0.5 else crop))
    return torch.from_numpy(np.stack(crops))


def agree(fast: Network, exact: Network, side: int, device: torch.device) -> bool:
    crops = sample_crops(6, side, seed=1).to(device)
    return bool((torch.cosine_similarity(fast.run(crops), exact.run(crops)) >= LEAST_COSINE).all())
