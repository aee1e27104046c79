"""
A layer in a network
====================

An autoencoder gives each digit a code of two numbers, and a mixture is the codes' prior. EM
starts the layer, and then gradients train it together with the network.
"""

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn

from gmm_accel import plot
from gmm_accel.torch import GaussianMixtureLayer

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
x = torch.tensor(pixels / 16, dtype=torch.float32)

# The normalisation keeps the codes from shrinking to a point, where their density has no bound.
normalise = nn.BatchNorm1d(2, affine=False)
encoder = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2), normalise)
decoder = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64))
prior = GaussianMixtureLayer(n_components=10, n_features=2)


def train(prior_weight: float) -> None:
    optimiser = torch.optim.Adam(nn.ModuleList([encoder, decoder, prior]).parameters(), lr=5e-3)
    for _ in range(500):
        codes = encoder(x)
        error = (decoder(codes) - x).square().sum(dim=1)
        optimiser.zero_grad()
        (error - prior_weight * prior(codes)).mean().backward()
        optimiser.step()


train(prior_weight=0.0)
prior.fit(encoder(x).detach())
train(prior_weight=0.1)

_, ax = plt.subplots(figsize=(7.5, 6), layout="constrained")
plot.plot_mixture(prior.mixture, encoder(x), color_by=digits, ax=ax)
ax.set(xlabel="First code", ylabel="Second code")
plt.show()
