"""
Choosing by BIC
===============

BIC chooses the number of components and the covariance type for Fisher's irises.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import gmm_accel as ga
from gmm_accel import plot

iris = load_iris(as_frame=True)
selection = ga.select_model(iris.data, range(1, 7), covariance_types="all", random_state=0)
print(selection.best.summary())

_, ax = plt.subplots(figsize=(8, 5), layout="constrained")
plot.plot_selection(selection, ax=ax)

# %%
# Two and three components are nearly tied. With three, they are close to the species.

species = iris.target_names[iris.target]
plot.plot_pairs(selection.models["VEV", 3], iris.data, color_by=species)
plt.show()
