"""Fit rows that are spread over ranks, with one all-reduce an iteration.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ranks.py
"""

import os

import torch
import torch.distributed as dist

import gmm_accel as ga
from gmm_accel.torch import sharded

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if on_gpus:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if on_gpus else "gloo")
rank, n_ranks = dist.get_rank(), dist.get_world_size()

# Each rank holds one group, so no rank could find the mixture alone.
torch.manual_seed(rank)
X_local = torch.randn(200_000, 2, device="cuda" if on_gpus else "cpu") + 5 * rank

model = ga.GaussianMixture(n_ranks, random_state=0).fit(sharded(X_local))

if rank == 0:
    error = (model.means_.sort(0).values.cpu() - 5 * torch.arange(n_ranks)[:, None]).abs().max()
    print(f"Fitted {model.n_samples_seen_:,.0f} rows on {n_ranks} ranks in {model.n_iter_} passes.")
    print(f"Largest error in a mean: {error:.4f}")
dist.destroy_process_group()
