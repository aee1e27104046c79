"""
Drawing and completing digits
=============================

A mixture of low-rank components is fitted to handwritten digits. It draws new ones, and fills in
the lower half of some that it has not seen. The data are by Alpaydin and Kaynak.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import gmm_accel as ga

digits = load_digits().data
unseen, training = digits[:10], digits[10:]
model = ga.GaussianMixture(20, covariance_type="low_rank", rank=5, random_state=0).fit(training)

halves = np.where(np.arange(64) < 32, unseen, np.nan)
strips = {
    "New digits": model.sample(10, random_state=0)[0],
    "Upper halves": halves,
    "Completed": model.impute(halves),
    "The originals": unseen,
}

_, panels = plt.subplots(4, figsize=(7, 4.6), layout="constrained")
for ax, (title, rows) in zip(panels, strips.items(), strict=True):
    ax.imshow(np.hstack(rows.reshape(-1, 8, 8)), cmap="gray_r", vmin=0, vmax=16)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
