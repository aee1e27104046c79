"""``gmm-accel demo``: a mixture of the colours in a photograph."""

import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np

from .. import GaussianMixture
from .._arrays.backends import choose_place
from .writing import check_outputs, check_picture, new_figure, write_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_N_COLOURS = 16


def photograph_pixels() -> np.ndarray:
    """The 273,280 pixels (N, 3) of a photograph, as float32 from 0 to 256.

    Uniform noise is added to the whole-numbered colours, so that they have a density.
    """
    pixels = _photograph().reshape(-1, 3).astype(np.float32)
    return pixels + np.random.default_rng(0).random(pixels.shape, dtype=np.float32)


def run(arguments: Namespace) -> None:
    check_outputs([arguments.output])
    check_picture(arguments.output)
    place, pixels = choose_place(arguments.backend, arguments.device), photograph_pixels()
    model = GaussianMixture(
        _N_COLOURS, random_state=0, backend=arguments.backend, device=arguments.device,
        engine=arguments.engine, verbose=int(sys.stderr.isatty()),
    )  # fmt: skip
    print(f"Fitting {_N_COLOURS} Gaussians to the {len(pixels):,} pixels of a photograph, twice.")
    sys.stdout.flush()
    first, second = _seconds_to_fit(model, pixels), _seconds_to_fit(model, pixels)
    mean = model.score(pixels)
    print(f"Backend         {place}")
    print(f"Engine          {model.engine_}")
    print(f"First fit       {first:.2f} s")
    print(f"Second fit      {second:.2f} s, with {model.n_iter_} iterations on all the pixels")
    print(f"Log-likelihood  {mean * len(pixels):,.0f} ({mean:.4f} a pixel)")
    write_picture(arguments.output, _figure(model, pixels))
    print(f"Picture         {arguments.output}")


def _photograph() -> np.ndarray:
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg")


def _seconds_to_fit(model: GaussianMixture, pixels: np.ndarray) -> float:
    start = time.perf_counter()
    model.fit(pixels)
    return time.perf_counter() - start


def _figure(model: GaussianMixture, pixels: np.ndarray) -> "Figure":
    photograph, colours = _photograph(), (model.means_ / 256).clip(0, 1)
    figure = new_figure(12, 5.1)
    panels = figure.subplot_mosaic("ab;cc", height_ratios=[9, 1])
    panels["a"].imshow(photograph)
    panels["b"].imshow(colours[model.predict(pixels)].reshape(photograph.shape))
    order = np.argsort(colours.sum(axis=1))
    widths = model.weights_[order]
    panels["c"].barh(0, widths, left=widths.cumsum() - widths, color=colours[order])
    panels["c"].margins(0)
    titles = (
        "The photograph (danielbuechele, CC BY 2.0)",
        f"Each pixel in the mean colour of its component, of {_N_COLOURS}",
        "The components, each as wide as its weight",
    )
    for ax, title in zip(panels.values(), titles, strict=True):
        ax.set_title(title)
        ax.set_axis_off()
    return figure
