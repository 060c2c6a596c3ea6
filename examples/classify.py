"""Label each photo with ResNet-18, on a card if there is one. It needs `pip install timm`.

facereduce run examples/classify.py:Classify shards/ -o labels.parquet
"""

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torchvision.transforms.functional import normalize

from facereduce import ImageJob


class Classify(ImageJob):
    batch_size = 64

    def setup(self):
        self.model = timm.create_model("resnet18.a1_in1k", pretrained=True).to(self.device).eval()
        self.labels = ImageNetInfo().label_descriptions()

    def map_images(self, pixels):  # [64, 3, 224, 224]
        best = self.model(normalize(pixels, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)).softmax(1).max(1)
        return {"label": [self.labels[at] for at in best.indices.tolist()], "score": best.values}
