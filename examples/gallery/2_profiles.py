"""
Profiles with intervals
=======================

How three groups of wines differ in each measurement, with intervals from the bootstrap.
The data are by Forina et al.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import gmm_accel as ga
from gmm_accel import plot

X = load_wine(as_frame=True).data
model = ga.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
result = ga.bootstrap(model, X, random_state=0)
print("weights:", model.weights_.round(2), "±", result.standard_errors["weights"].round(2))

_, ax = plt.subplots(figsize=(9, 5), layout="constrained")
plot.plot_profiles(result, ax=ax)
plt.show()
