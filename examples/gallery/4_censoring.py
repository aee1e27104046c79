"""
Censored values
===============

Suppose that the irises were measured with a ruler of 5.5 cm. A fit that takes that limit for the
length spends a component on it. One that is told of the limit finds the species.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import gmm_accel as ga
from gmm_accel import plot

true = load_iris(as_frame=True).data[["petal length (cm)", "petal width (cm)"]]
X = true.clip(upper=5.5)

_, panels = plt.subplots(1, 2, figsize=(10, 4.5), sharex=True, sharey=True, layout="constrained")
for ax, censoring in zip(panels, [None, (None, 5.5)], strict=True):
    model = ga.GaussianMixture(3, random_state=0).fit(X, censoring=censoring)
    plot.plot_mixture(model, X, censoring=censoring, ax=ax)
    name = "As censored" if censoring else "As exact"
    ax.set_title(f"{name}: the true rows score {model.score(true):.2f}")
plt.show()
