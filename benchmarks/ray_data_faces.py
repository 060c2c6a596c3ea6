"""What a Ray user would write instead: `map_batches` over stock facenet-pytorch. Prints photos/s, less start-up."""

import argparse
import io
import time
from typing import Any

from facereduce.cluster.runtime import local_ray


class StockFaces:
    def __init__(self, args: argparse.Namespace) -> None:
        import torch
        from facenet_pytorch import MTCNN, InceptionResnetV1

        self.mtcnn = MTCNN(keep_all=True, margin=32, min_face_size=args.min_face, device=args.device)
        self.device, self.resnet = args.device, None
        if args.weights:
            self.resnet = InceptionResnetV1().eval().requires_grad_(False).to(args.device)
            self.resnet.load_state_dict(torch.load(args.weights), strict=False)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[float]]:
        from PIL import Image

        began = time.time()
        for data in batch["bytes"]:
            image = Image.open(io.BytesIO(data)).convert("RGB")
            boxes, _ = self.mtcnn.detect(image)
            if boxes is not None and self.resnet:
                self.resnet(self.mtcnn.extract(image, boxes, None).to(self.device)).cpu()
        return {"photos": [len(batch["bytes"])], "began": [began], "ended": [time.time()]}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos")
    parser.add_argument("--weights")
    parser.add_argument("--min-face", type=int)
    parser.add_argument("--device")
    args = parser.parse_args()
    local_ray.start()
    import ray

    cores = int(ray.cluster_resources()["CPU"])
    # Read first: actors on every core would starve the read tasks.
    photos = ray.data.read_binary_files(args.photos, override_num_blocks=8 * cores).materialize()
    workers = cores if args.device == "cpu" else 4
    rows = photos.map_batches(
        StockFaces,
        fn_constructor_args=[args],
        batch_size=2,
        num_cpus=1,
        num_gpus=0 if args.device == "cpu" else 0.25,
        compute=ray.data.ActorPoolStrategy(size=workers),
    ).take_all()
    print(sum(row["photos"] for row in rows) / (max(row["ended"] for row in rows) - min(row["began"] for row in rows)))


if __name__ == "__main__":
    main()
