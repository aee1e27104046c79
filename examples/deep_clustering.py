"""Train a network through the M step, as DAGMM does (Zong et al., 2018).

    python examples/deep_clustering.py

An autoencoder gives each digit a code, and a small head shares it out among the components. The M
step turns a batch's codes and shares into a mixture. EM's lower bound on its likelihood then trains
both: the head to give the mixture's own responsibilities, and the encoder to form clusters.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score
from torch import nn

import gmm_accel as ga

WIDTH, CLUSTERS = 10, 10


def main(steps: int = 400) -> tuple[float, float]:
    """How well the head's clusters agree with the digits, before and after training."""
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32)
    # Without the normalisation, the likelihood could rise just by shrinking the codes.
    encoder = nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, WIDTH), nn.BatchNorm1d(WIDTH, affine=False)
    )
    decoder = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, 64))
    head = nn.Linear(WIDTH, CLUSTERS)
    optimiser = torch.optim.Adam(nn.ModuleList([encoder, decoder, head]).parameters(), lr=1e-2)

    def agreement() -> float:
        return normalized_mutual_info_score(digits, head(encoder(images)).argmax(1))

    before = agreement()
    for _ in range(steps):
        batch = images[torch.randperm(len(images))[:512]]
        codes = encoder(batch)
        log_shares = head(codes).log_softmax(1)
        mixture = ga.m_step(codes, log_shares.exp(), reg_covar=0.1)
        scores = mixture.weights.log() + mixture.component_log_prob(codes)
        bound = (log_shares.exp() * (scores - log_shares)).sum(1).mean()
        loss = (decoder(codes) - batch).square().sum(1).mean() - 0.01 * bound
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return before, agreement()


if __name__ == "__main__":
    print("Mutual information with the digits: {:.2f} untrained, {:.2f} trained".format(*main()))
