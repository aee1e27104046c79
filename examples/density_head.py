"""Train a network whose output is a mixture: a pixel's colour, given only its brightness.

    python examples/density_head.py

In the photograph, one brightness may be red wood, green leaves or grey water. One normal has to
cover them all, and a mixture does not. Reading the photograph needs Pillow.
"""

import torch
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

import gmm_accel as ga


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


def main(steps: int = 2000) -> dict[int, float]:
    torch.manual_seed(0)
    held_out, train = pixels().tensor_split([20_000])
    heads = {count: trained(Head(count), train, steps) for count in (1, 6)}
    x, y = held_out[:, :1], held_out[:, 1:]
    return {count: head(x).log_prob_each(y).mean().item() for count, head in heads.items()}


if __name__ == "__main__":
    for count, score in main().items():
        print(f"Held-out log-likelihood of a pixel's colour, with K={count}: {score:.3f}")
