"""Score how unusual an image is, by the density of its embedding.

    python examples/anomaly_scores.py

A network learns the digits 0 to 7. It has never seen an 8 or a 9, so those are the anomalies.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import cross_entropy

from gmm_accel.torch import GaussianMixtureLayer

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, digits = (torch.tensor(part, device=device) for part in load_digits(return_X_y=True))
pixels = pixels.float() / 16
held_out = torch.rand(len(digits), device=device) < 0.3
known = ~held_out & (digits < 8)

encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 24)).to(device)
classifier = nn.Sequential(encoder, nn.Linear(24, 8)).to(device)
optimiser = torch.optim.Adam(classifier.parameters(), lr=3e-3)
for _ in range(100):
    optimiser.zero_grad()
    cross_entropy(classifier(pixels[known]), digits[known]).backward()
    optimiser.step()

density = GaussianMixtureLayer(8, 24, device=device).fit(encoder(pixels[known]))
detector = nn.Sequential(encoder, density)

with torch.no_grad():
    scores = {
        "the classifier's confidence": classifier(pixels[held_out]).softmax(1).amax(1),
        "the mixture's log-density": detector(pixels[held_out]),
    }
for name, score in scores.items():
    area = roc_auc_score((digits[held_out] < 8).cpu(), score.cpu())
    print(f"Area under the ROC curve, by {name}: {area:.3f}")
