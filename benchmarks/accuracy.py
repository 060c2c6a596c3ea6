"""The default embedder against stock float32 FaceNet, on the same crops of LFW's pairs. Needs FACEREDUCE_WEIGHTS."""

import numpy as np
import torch
from facenet_pytorch import InceptionResnetV1
from measure import SHARED, row, table
from PIL import Image

from facereduce.jobs.evaluate import read_pairs
from facereduce.models.crops import face_crop
from facereduce.models.facenet import standardised
from facereduce.models.main_face import most_prominent
from facereduce.models.metrics import pair_accuracy
from facereduce.models.pipeline import load_pipeline
from facereduce.models.weights import find_weights

if __name__ == "__main__":
    pipeline, pairs = load_pipeline("cpu", weights := find_weights()), read_pairs(str(SHARED / "data/lfw/pairs.tsv"))
    places = {name: at for at, name in enumerate(sorted({name for pair in pairs for name in pair[1:3]}))}
    crops = []
    for name in places:
        photo = Image.open(SHARED / "data/lfw" / name)
        face = most_prominent(pipeline.detector.detect([np.asarray(photo)], [20])[0], photo.size)
        crops.append(face_crop(photo, face.boxes[0], face.landmarks[0]))
    stock = InceptionResnetV1().eval().requires_grad_(False)
    stock.load_state_dict(torch.load(weights.path), strict=False)
    exact = torch.cat([stock(standardised(batch)) for batch in torch.from_numpy(np.stack(crops)).split(16)]).numpy()

    fold, first, second, same = (
        np.array([places.get(cell, cell) for cell in column]) for column in zip(*pairs, strict=True)
    )
    table("Embedder", "Mean cosine with stock", "Least", "Pair accuracy")
    for label, vectors in ("stock", exact), (pipeline.embedder.precision, pipeline.embedder(np.stack(crops))):
        cosines = np.sum(vectors * exact, axis=1)
        accuracy = np.mean(pair_accuracy(np.sum(vectors[first] * vectors[second], axis=1), same, fold))
        row(label, f"{cosines.mean():.4f}", f"{cosines.min():.4f}", f"{accuracy:.2%}")
