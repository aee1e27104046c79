"""The examples of docs/torch.md, run small and without the network."""

from pathlib import Path
from runpy import run_path

import pytest
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer


def main_of(example):
    return run_path(str(Path(__file__).parents[2] / "examples" / f"{example}.py"))["main"]


def test_novel_sentences_stand_out():
    """Latent semantic analysis stands in for the pretrained model."""
    analysis = make_pipeline(TfidfVectorizer(), TruncatedSVD(32, random_state=0), Normalizer())
    areas = main_of("novel_sentences")(analysis.fit_transform)
    assert areas["the mixture's log-density"] > max(areas["the distance from the mean"], 0.7)


def test_a_mixture_head_beats_a_normal_one():
    pytest.importorskip("torch")
    scores = main_of("density_head")(steps=200)
    assert scores[6].log_likelihood > scores[1].log_likelihood + 0.1
    assert scores[6].coverage == pytest.approx(0.9, abs=0.03)


def test_adapted_models_know_their_digits():
    assert main_of("background_model")(n_components=12, n_unlabelled=200)["adapted"] > 0.6


def test_a_network_learns_clusters_through_the_m_step():
    pytest.importorskip("torch")
    before, after = main_of("deep_clustering")(steps=100)
    assert after > max(before + 0.2, 0.5)
