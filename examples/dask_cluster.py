"""Fit a Dask array on a cluster of two processes. Only statistics travel.

python examples/dask_cluster.py
"""

import dask.array as da
import numpy as np
from dask.distributed import Client

import gmm_accel as ga

CENTRES = np.array([[-4.0, 0.0], [0.0, 3.0], [4.0, 0.0]], np.float32)

if __name__ == "__main__":
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **local):
        noise = da.random.default_rng(0).standard_normal(
            (3, 400_000, 2), dtype=np.float32, chunks=(1, 200_000, 2)
        )
        X = (noise + CENTRES[:, None]).reshape(-1, 2).persist()  # every pass reads it again

        model = ga.GaussianMixture(3, random_state=0).fit(X)
        sizes = da.bincount(model.predict(X), minlength=3).compute()

    error = abs(model.means_[model.means_[:, 0].argsort()] - CENTRES).max()
    print(f"Fitted {len(X):,} rows in {model.n_iter_} passes; the groups have {sizes} rows.")
    print(f"Largest error in a mean: {error:.4f}")
