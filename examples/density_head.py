"""Train a network whose output is a mixture: a pixel's colour, given only its brightness.

    python examples/density_head.py

In the photograph, one brightness may be red wood, green leaves or grey water. One normal has to
cover them all, and a mixture does not. Its quantiles give each pixel a prediction interval, whose
coverage is checked on held-out pixels. Reading the photograph needs Pillow.
"""

from typing import NamedTuple

import torch
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

import gmm_accel as ga

LEVEL = 0.9  # of the prediction intervals


class Result(NamedTuple):
    log_likelihood: float
    coverage: float  # the fraction of the values that lie in their intervals
    width: float  # of those, on average


class Head(nn.Module):
    """A mixture of two columns for each row of one."""

    def __init__(self, n_components: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 5 * n_components))

    def forward(self, x: Tensor) -> ga.Mixture:
        logits, means, spreads = self.network(x).unflatten(1, (-1, 5)).split([1, 2, 2], dim=2)
        return ga.Mixture.from_logits(logits[..., 0], means, spreads.exp() + 1e-3, "diag")


def pixels() -> Tensor:
    """Standardised brightness and two differences of colour, in random order."""
    rgb = torch.tensor(load_sample_image("china.jpg")).reshape(-1, 3)
    red, green, blue = (rgb + torch.rand(rgb.shape)).T  # noise fills the gaps between integers
    rows = torch.stack([red + green + blue, red - green, blue - green], dim=1)
    return ((rows - rows.mean(0)) / rows.std(0))[torch.randperm(len(rows))]


def trained(head: Head, rows: Tensor, steps: int) -> Head:
    optimiser = torch.optim.Adam(head.parameters(), lr=0.01)
    for batch in rows[torch.randint(len(rows), (steps, 256))]:
        optimiser.zero_grad()
        (-head(batch[:, :1]).log_prob_each(batch[:, 1:]).mean()).backward()
        optimiser.step()
    return head.requires_grad_(False)


def evaluated(head: Head, rows: Tensor) -> Result:
    mixtures, y = head(rows[:, :1]), rows[:, 1:]
    low, high = mixtures.quantile([(1 - LEVEL) / 2, (1 + LEVEL) / 2]).unbind(1)
    covered = (low <= y) & (y <= high)
    figures = mixtures.log_prob_each(y), covered.float(), high - low
    return Result(*(each.mean().item() for each in figures))


def main(steps: int = 2000) -> dict[int, Result]:
    torch.manual_seed(0)
    held_out, train = pixels().tensor_split([20_000])
    return {count: evaluated(trained(Head(count), train, steps), held_out) for count in (1, 6)}


if __name__ == "__main__":
    for count, result in main().items():
        print(
            f"K={count}: held-out log-likelihood {result.log_likelihood:.3f}. The {LEVEL:.0%} "
            f"intervals cover {result.coverage:.1%}, at a mean width of {result.width:.2f}."
        )
