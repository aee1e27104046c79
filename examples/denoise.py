"""Denoise a photograph, with a prior on patches that was fitted to another one.

    python examples/denoise.py

Each noisy patch is replaced by its posterior mean, and each pixel is the mean of its patches.
"""

import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import gmm_accel as ga

SIDE, NOISE = 6, 25.0  # in pixels, and in grey levels of 255
rng = np.random.default_rng(0)


def photograph(name: str) -> np.ndarray:
    return load_sample_image(name).mean(axis=2, dtype="float32")


def patches(image: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Patches less their own brightness, which differs between photographs, and that brightness."""
    rows = extract_patches_2d(image, (SIDE, SIDE), max_patches=count, random_state=0)
    rows = rows.reshape(len(rows), -1)
    brightness = rows.mean(axis=1, keepdims=True)
    return rows - brightness, brightness


def decibels(image: np.ndarray, truth: np.ndarray) -> float:
    """The peak signal-to-noise ratio."""
    return float(10 * np.log10(255**2 / np.mean((image - truth) ** 2)))


# Grey levels are whole numbers and the sky is flat, so each variance is given a little more.
prior = ga.GaussianMixture(16, reg_covar=0.1, tol=0.01, random_state=0)
prior.fit(patches(photograph("china.jpg"), 20_000)[0])

clean = photograph("flower.jpg")
noisy = clean + NOISE * rng.standard_normal(clean.shape, "float32")
rows, brightness = patches(noisy)
rows = prior.denoise(rows, np.full((1, SIDE**2), NOISE**2)) + brightness
denoised = reconstruct_from_patches_2d(rows.reshape(-1, SIDE, SIDE), noisy.shape)

before, after = decibels(noisy, clean), decibels(denoised, clean)
print(f"Noisy: {before:.1f} dB. Denoised: {after:.1f} dB. Gain: {after - before:.1f} dB.")
