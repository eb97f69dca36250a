"""Answers a text from its word counts. It needs scikit-learn and the files beside it: `python predict.py TEXT`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer


def vectorizer(settings: dict[str, Any], **more: Any) -> Any:
    return TfidfVectorizer(**{**settings, "ngram_range": tuple(settings["ngram_range"])}, dtype=numpy.float32, **more)


class Model:
    """Scores every possible answer by a weighted sum of the text's TF-IDF values, and gives the best."""

    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        model = json.loads((folder / "model.json").read_bytes())
        self._answers: list[str] = model["answers"]
        self._bias = numpy.array(model["bias"])
        self._vectorizers = [vectorizer(part["settings"], vocabulary=part["terms"]) for part in model["features"]]
        for one, part in zip(self._vectorizers, model["features"], strict=True):
            one.idf_ = numpy.array(part["idf"], dtype=numpy.float32)
        dense = folder / "weights.npy"
        self._weights = numpy.load(dense) if dense.exists() else sparse.load_npz(folder / "weights.npz")

    def answer(self, text: str) -> str:
        scores = sparse.hstack([one.transform([text]) for one in self._vectorizers], format="csr") @ self._weights
        return self._answers[int(numpy.argmax(sparse.csr_array(scores).toarray() + self._bias))]


if __name__ == "__main__":
    print(Model().answer(" ".join(sys.argv[1:])))
