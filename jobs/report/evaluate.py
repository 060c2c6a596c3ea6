"""Error rates on the user's own labelled photos."""

import sys
from typing import Any

import numpy as np

from facereduce import FacereduceError, Records
from facereduce.jobs.faces.gallery import EmbedPortraits, check_rate, labelled_photos, person_of
from facereduce.jobs.faces.model_job import model_errors_are_fatal
from facereduce.jobs.report.saving import refuse_users_file, save
from facereduce.jobs.report.templates import render
from facereduce.models.core.thresholds import Thresholds
from facereduce.models.people import metrics
from facereduce.models.people.metrics import Scores
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.toolkit import Location, Options, list_inputs, open_workers

Pair = tuple[int, str, str, bool]  # fold, two files, and whether they show one person


def evaluate(
    folder: str,
    pairs_file: str | None = None,
    plot: str | None = None,
    rate: float = 0.001,
    device: str = "auto",
    weights: str | None = None,
    detector: str | None = None,
    embedder: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    check_rate(rate)
    if plot and not plot.lower().endswith(".svg"):
        raise FacereduceError("--plot writes an .svg file.")
    if plot:
        refuse_users_file(Location.parse(plot), overwrite)
    files, pairs = labelled_photos(Location.parse(folder)), read_pairs(pairs_file) if pairs_file else []
    if pairs:
        wanted = {name for _, *names, _ in pairs for name in names}
        files = [file for file in files if file.id in wanted]
        if missing := wanted - {file.id for file in files}:
            raise FacereduceError(
                f"{pairs_file} names {len(missing)} photos that {folder} lacks, such as {min(missing)}"
            )
    with model_errors_are_fatal():
        portraits = EmbedPortraits(ModelChoice(detector, embedder, weights).models(embeds=True), device, strict=False)
    with open_workers(Options()) as workers:
        names, vectors, warnings = portraits.embed(files, workers, "photos")
    for warning in warnings:
        print(warning, file=sys.stderr)
    report, curves = (
        _on_pairs(pairs, dict(zip(names, vectors, strict=True)))
        if pairs
        else _on_people(names, vectors, portraits.models.thresholds, rate)
    )
    if plot:
        save(Location.parse(plot), render("curves.svg", curves={name: _curve(each) for name, each in curves.items()}))
    return portraits.models.describe() | {"photos": len(names), "photos_left_out": len(warnings)} | report


def read_pairs(path: str) -> list[Pair]:
    """LFW's own pairs.txt, or tab-separated `fold first second same` under that header."""
    file = list_inputs(path, Records())[0]
    texts = Records().whole_text(file).splitlines()
    rows = [
        (number, [cell.strip() for cell in text.strip().split("\t")])
        for number, text in enumerate(texts, 1)
        if text.strip()
    ]
    pairs: list[Pair] = []
    number, header = rows[0] if rows else (1, [])
    try:
        is_table = [name.lower() for name in header] == ["fold", "first", "second", "same"]
        per_fold = 0 if is_table else 2 * int(header[1])
        for number, row in rows[1:]:  # noqa: B007
            if is_table:
                fold, first, second, same = row
                pairs.append(
                    (int(fold), first, second, {"0": False, "1": True, "false": False, "true": True}[same.lower()])
                )
            else:
                one, its, other, theirs = row if len(row) == 4 else (*row[:2], row[0], row[2])
                first, second = (f"{who}/{who}_{int(which):04d}.jpg" for who, which in ((one, its), (other, theirs)))
                pairs.append((len(pairs) // per_fold, first, second, len(row) == 3))
    except (ValueError, KeyError, IndexError, ZeroDivisionError):
        raise FacereduceError(
            f"{path}, line {number}: expected LFW's pairs.txt, or tab-separated fold, first, second, same"
        ) from None
    if len({pair[0] for pair in pairs}) < 2 or len({pair[3] for pair in pairs}) < 2:
        raise FacereduceError(f"{path} needs two or more folds, and pairs of both kinds.")
    return pairs


def _on_pairs(pairs: list[Pair], vectors: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Scores]]:
    # A photo with no face matches nobody.
    cosines = np.array([vectors[a] @ vectors[b] if a in vectors and b in vectors else -1 for _, a, b, _ in pairs])
    same, fold = np.array([pair[3] for pair in pairs]), np.array([pair[0] for pair in pairs])
    folds = metrics.pair_accuracy(cosines, same, fold)
    report = {
        "pairs": len(pairs),
        "pair_accuracy": round(float(np.mean(folds)), 4),
        "folds": np.round(folds, 4).tolist(),
    }
    return report, {"Pairs matched": Scores(cosines[same], cosines[~same])}


def _on_people(
    files: list[str], vectors: np.ndarray, measured: Thresholds | None, rate: float
) -> tuple[dict[str, Any], dict[str, Scores]]:
    people, person, counts = np.unique(list(map(person_of, files)), return_inverse=True, return_counts=True)
    if len(people) < 2 or counts.max() < 2:
        raise FacereduceError("evaluation needs two or more people, and two or more usable photos of one of them.")
    pairs = metrics.verification(vectors, person)
    by_cosine, by_rule, enrolled = metrics.identification(vectors, person, measured, rate)
    if (strangers := len(by_cosine.impostor) // metrics.ROUNDS) * rate < 1:
        print(f"Only {strangers:,} photos of strangers: too few to measure a rate of {rate:g} well.", file=sys.stderr)

    def at(scores: Scores, threshold: float, *names: str) -> dict[str, float]:
        return dict(zip(names, np.round(scores.accepted(threshold), 5).tolist(), strict=True))

    thresholds = [
        pairs.threshold_for(each) for each in (0.01, 0.001, 0.0001) if each * len(pairs.impostor) >= 1 or each == 0.01
    ]
    naming, threshold = ("named_right", "strangers_named"), by_cosine.threshold_for(rate)
    report = {
        "people": len(people),
        "verification": [{"threshold": each} | at(pairs, each, "true_matches", "false_matches") for each in thresholds],
        "identification": {
            "gallery_people": enrolled,
            "false_name_rate": rate,
            "default_rule": at(by_rule, 0, *naming),
            "by_cosine": {"threshold": threshold} | at(by_cosine, threshold, *naming),
        },
    }
    return report, {"Pairs matched": pairs, "Named, default rule": by_rule, "Named, cosine alone": by_cosine}


def _curve(scores: Scores) -> list[tuple[float, float]]:
    """Points of (log10 of the false rate, true rate)."""
    exponents = [each for each in np.linspace(-4, -0.01, 41) if 10**each * len(scores.impostor) >= 1]
    return [(exponent, scores.accepted(scores.threshold_for(10**exponent))[0]) for exponent in exponents]
