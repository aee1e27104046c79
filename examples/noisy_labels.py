"""Find wrong labels among handwritten digits, from a network's loss on each example.

    python examples/noisy_labels.py

A network learns the right labels first, so early in training the losses fall into two groups.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import gmm_accel as ga

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, truth = (torch.tensor(part, device=device) for part in load_digits(return_X_y=True))
pixels = pixels.float() / 16
wrong = torch.rand(len(truth), device=device) < 0.2
labels = torch.where(wrong, (truth + torch.randint_like(truth, 1, 10)) % 10, truth)

network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
for _ in range(20):
    for batch in torch.randperm(len(labels), device=device).split(128):
        optimiser.zero_grad()
        cross_entropy(network(pixels[batch]), labels[batch]).backward()
        optimiser.step()

losses = cross_entropy(network(pixels), labels, reduction="none")[:, None]
model = ga.GaussianMixture(2, covariance_type="tied", random_state=0).fit(losses)
flagged = model.predict(losses) == model.means_.argmax()

found = (flagged & wrong).sum()
print(f"{wrong.sum()} of {len(labels)} labels are wrong, and {flagged.sum()} were flagged.")
print(f"Precision {found / flagged.sum():.3f}, recall {found / wrong.sum():.3f}")
