"""
Outliers
========

Thirty random rows are added to the petals of the irises. A plain fit spends a component on them,
and a uniform background takes them instead.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import gmm_accel as ga
from gmm_accel import plot

outliers = np.random.default_rng(0).uniform([-1, -1], [9, 4], (30, 2))
X = np.vstack([load_iris().data[:, 2:], outliers])

_, panels = plt.subplots(1, 2, figsize=(10, 4.5), sharex=True, sharey=True, layout="constrained")
for ax, background in zip(panels, [False, True], strict=True):
    model = ga.GaussianMixture(3, background=background, random_state=0).fit(X)
    plot.plot_mixture(model, X, ax=ax)
    ax.set(title=f"background={background}", xlabel="Petal length", ylabel="Petal width")
plt.show()
