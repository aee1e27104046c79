"""
Clusters and uncertainty
========================

A skewed group needs several components. Joining those that overlap gives clusters, and some
rows stay in doubt between them. The data are Wolberg, Street and Mangasarian's, of breast tumours.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer

import gmm_accel as ga
from gmm_accel import plot

X = load_breast_cancer(as_frame=True).data[["worst area", "worst concave points"]]
model = ga.GaussianMixture(4, random_state=0).fit(X)
merging = ga.merge_components(model, X)
print(merging)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), width_ratios=[2, 3], layout="constrained")
plot.plot_merging(merging, ax=left)
plot.plot_uncertainty(merging, X, ax=right)
plt.show()
