"""
A curve with prediction intervals
=================================

How blue is a pixel, given how red it is? The spread changes along the curve, and the intervals
of a mixture of regressions follow it. The photograph is by danielbuechele, under CC BY 2.0.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import gmm_accel as ga

rng = np.random.default_rng(0)
pixels = rng.permutation(load_sample_image("china.jpg").reshape(-1, 3))[:20_000]
pixels = pixels + rng.random(pixels.shape)  # undoes the rounding to whole numbers
red, blue = pixels[:, :1], pixels[:, 2]
model = ga.MixtureRegressor(10, random_state=0).fit(red, blue)

grid = np.linspace(0, 256, 200)
lower, median, upper = model.distribution(grid[:, None]).quantile([0.05, 0.5, 0.95])[..., 0].T

_, ax = plt.subplots(layout="constrained")
ax.scatter(red, blue, 2, "grey", linewidths=0)
ax.fill_between(grid, lower, upper, alpha=0.25, label="90% prediction interval")
ax.plot(grid, median, label="Median")
ax.set(xlabel="Red", ylabel="Blue")
ax.legend()
plt.show()
