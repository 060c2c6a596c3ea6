"""Each embedder's 8-bit form against float32, on the same crops of LFW's pairs. Needs FACEREDUCE_WEIGHTS."""

import numpy as np
import torch
from facenet_pytorch import InceptionResnetV1
from measure import SHARED, row, table

from facereduce.jobs.report.evaluate import read_pairs
from facereduce.models.compute.devices import Backend
from facereduce.models.compute.protocols import Embedder, Network
from facereduce.models.embedders.facenet.network import standardised
from facereduce.models.people.metrics import pair_accuracy
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.models.pipeline.main_face import most_prominent
from facereduce.models.pipeline.pipeline import Search, load_pipeline


def in_float32(embedder: Embedder) -> Network:
    """For FaceNet, stock facenet-pytorch."""
    if embedder.name == "sface":
        return embedder.load(Backend(torch.device("cpu"), compiled=False))
    stock = InceptionResnetV1().eval()
    stock.load_state_dict(torch.load(embedder.file.path), strict=False)
    return Network(lambda crops: stock(standardised(crops)), "float32", 16)


if __name__ == "__main__":
    pairs = read_pairs(str(SHARED / "data/lfw/pairs.tsv"))
    places = {name: at for at, name in enumerate(sorted({name for pair in pairs for name in pair[1:3]}))}
    files = [(SHARED / "data/lfw" / name).read_bytes() for name in places]
    fold, first, second, same = (
        np.array([places.get(cell, cell) for cell in column]) for column in zip(*pairs, strict=True)
    )
    table("Embedder", "Mean cosine with float32", "Least", "Pair accuracy", "In float32")
    for name in "sface", "facenet":
        pipeline = load_pipeline(ModelChoice(embedder=name).models(embeds=True), "cpu")
        fast, precision = (
            pipeline(files, Search(choose=most_prominent)).identities.embeddings.numpy(),
            pipeline.identifier.network.precision,
        )
        pipeline.identifier.network = in_float32(pipeline.models.embedder)
        exact = pipeline(files, Search(choose=most_prominent)).identities.embeddings.numpy()
        assert len(exact) == len(files), "a photo showed no face"
        cosines = np.sum(fast * exact, axis=1)
        accuracies = (pair_accuracy(np.sum(each[first] * each[second], axis=1), same, fold) for each in (fast, exact))
        row(
            f"{name}, {precision}",
            f"{cosines.mean():.4f}",
            f"{cosines.min():.4f}",
            *(f"{np.mean(a):.2%}" for a in accuracies),
        )
