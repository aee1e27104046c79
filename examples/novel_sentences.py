"""Notice sentences on a new subject, from a pretrained model's embeddings.

    pip install huggingface_hub onnxruntime 'tokenizers>=1'
    python examples/novel_sentences.py

The known sentences are the summaries in SciPy's docstrings. The novel ones come from the standard
library's modules for mail and the web. The first run downloads all-MiniLM-L6-v2, about 90 MB.
"""

import inspect
from collections.abc import Callable
from importlib import import_module

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import gmm_accel as ga

KNOWN = [f"scipy.{name}" for name in ("linalg", "optimize", "signal", "special", "stats")]
NOVEL = ["email.message", "ftplib", "http.client", "imaplib", "smtplib", "urllib.request"]
MODEL = "Xenova/all-MiniLM-L6-v2"


def summaries(modules: list[str]) -> list[str]:
    """The first sentence in the docstring of each thing that the modules or their classes hold."""
    things = [thing for name in modules for thing in vars(import_module(name)).values()]
    things += [part for thing in things if inspect.isclass(thing) for part in vars(thing).values()]
    texts = (thing.__doc__ or "" for thing in things if inspect.isfunction(thing))
    sentences = {" ".join(text.strip().split("\n\n")[0].split()) for text in texts}
    return sorted(sentence for sentence in sentences if 30 < len(sentence) < 120)


def embed(sentences: list[str]) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    settings = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    settings.padding = None
    tokenizer = settings.compile()
    network = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def one(sentence: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(sentence).ids])
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        vector = network.run(None, given)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return np.stack([one(sentence) for sentence in sentences])


def main(embed: Callable[[list[str]], np.ndarray] = embed) -> dict[str, float]:
    known, novel = summaries(KNOWN), summaries(NOVEL)
    rows = embed(known + novel)
    train, held_out = train_test_split(rows[: len(known)], random_state=0)
    test = np.vstack([held_out, rows[len(known) :]])
    is_novel = np.arange(len(test)) >= len(held_out)

    model = ga.GaussianMixture(8, covariance_type="diag", shrinkage=0.5, n_init=1, random_state=0)
    mixture = model.fit(train).mixture_
    scores = {
        "the distance from the mean": np.linalg.norm(test - train.mean(axis=0), axis=1),
        "the nearest component's distance": mixture.mahalanobis(test).min(axis=1),
        "the mixture's log-density": -mixture.log_prob(test),
    }
    return {name: roc_auc_score(is_novel, score) for name, score in scores.items()}


if __name__ == "__main__":
    for name, area in main().items():
        print(f"Area under the ROC curve, by {name}: {area:.3f}")
