"""Learn each digit from three images, by adapting a background model, as speaker recognition does.

    python examples/background_model.py

An image is a set of 25 patches, as an utterance is a set of frames. The background model learns
what patches look like from images without labels. Each digit's own model is that one, moved a bit.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import gmm_accel as ga

SHOTS, PATCHES = 3, 25


def patches(images: np.ndarray) -> np.ndarray:
    """Rows (images × 25, 18): each 4×4 patch, and where it lies."""
    pixels = sliding_window_view(images / 16, (4, 4), axis=(1, 2)).reshape(-1, 16)
    return np.hstack([pixels, np.tile(list(np.ndindex(5, 5)), (len(images), 1))])


def main(n_components: int = 32, n_unlabelled: int = 1000) -> dict[str, float]:
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    images, digits = data.images[order], data.target[order]
    shown = np.concatenate([np.flatnonzero(digits == digit)[:SHOTS] for digit in range(10)])
    enrolment, test, truth = patches(images[shown]), patches(images[1000:]), digits[1000:]

    settings = {"covariance_type": "diag", "reg_covar": 0.02, "n_init": 1, "random_state": 0}
    background = ga.GaussianMixture(n_components, **settings).fit(patches(images[:n_unlabelled]))
    adapted = background.mixture_.adapt(enrolment, relevance=2.0, lengths=[SHOTS * PATCHES] * 10)
    alone = ga.fit_batch(enrolment.reshape(10, -1, 18), n_components, **settings).mixture

    def accuracy(models: ga.Mixture) -> float:
        scores = models.log_prob(test).reshape(10, -1, PATCHES).sum(axis=2)
        return float(np.mean(scores.argmax(axis=0) == truth))

    return {"fitted alone": accuracy(alone), "adapted": accuracy(adapted)}


if __name__ == "__main__":
    for name, share in main().items():
        print(f"Accuracy of models {name}: {share:.3f}")
