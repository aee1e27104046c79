"""The portable engine's work on one piece of a block. Nothing here branches on values."""

from typing import TypeAlias

from .._arrays.linalg import matmul, transposed
from .._arrays.place import Array, cast, dtype_of, namespace, widened
from .._arrays.records import Record
from .._core import expectation
from .._core.block import Block
from .._core.deconvolution import Noisy
from .._core.forms import DENSE, form_of
from .._core.parameters import Components
from .._core.products import Products
from .._core.statistics import Latent, Request, Statistics, Tails
from .base import Top, Wanted

Model: TypeAlias = Components | Products | Noisy


class _Scored(Record):
    """Scores (B, K, rows), and what the moments can reuse of the way to them."""

    scores: Array
    features: Array  # of products; or else differences from the means, times T⁻¹ if noisy
    projected: Array = None  # low rank
    logs: Array = None  # a Student's
    inverses: Array = None  # noisy


def score_at_once(block: Block, model: Model, wanted: Wanted, dtype: str) -> Array:
    """Score rows in one piece, as torch.compile needs."""
    columns = expectation.as_columns(cast(block.rows, dtype_of(model.constants)))
    scored = _score(block.replace(rows=columns), model)
    if wanted != "expected":
        return finished(scored.scores, wanted, dtype)
    assert isinstance(model, Noisy)
    xp, (shares, _) = (
        namespace(columns),
        expectation.normalise(scored.scores, expectation.SCORING_CUT[dtype]),
    )
    own = form_of(model.covariances, model.means).apply(model.covariances, scored.features)
    # What the background takes of a row stays where it was seen.
    moves = shares[:, : own.shape[1], None, :] * (
        own - expectation.differences(columns, model.means)
    )
    return transposed(columns + xp.sum(moves, axis=1))


def finished(scores: Array, wanted: Wanted, dtype: str) -> Array:
    """What is wanted, from scores (B, K, rows)."""
    xp = namespace(scores)
    if wanted == "labels":
        return xp.argmax(scores, axis=-2)
    if wanted == "scores":
        return cast(transposed(scores), dtype)
    shares, log_density = expectation.normalise(scores, expectation.SCORING_CUT[dtype])
    if isinstance(wanted, str):
        return cast(log_density if wanted == "log_density" else transposed(shares), dtype)
    if wanted == 1:
        best = xp.argmax(transposed(scores), axis=-1, keepdims=True)
    else:
        best = xp.asarray(
            xp.argsort(-transposed(scores), axis=-1, stable=True)[..., :wanted], copy=True
        )
    shares = cast(xp.take_along_axis(transposed(shares), best, axis=-1), dtype)
    return Top(indices=best, responsibilities=shares, log_density=cast(log_density, dtype))


def accumulate_tiles(
    tiles: Block, model: Model, request: Request, centres: Array, cut: float
) -> Statistics:
    """Sums over tiles whose rows are (tiles, G, D, rows). For products, `first` holds them all."""
    xp, scored = namespace(tiles.rows), _score(tiles, model)
    if request.hard:
        shares, log_density = expectation.assign(scored.scores)
    else:
        shares, log_density = expectation.normalise(scored.scores, cut)
    if tiles.weights is not None:
        shares, log_density = shares * tiles.weights[..., None, :], log_density * tiles.weights
    sums = {"log_likelihood": xp.sum(widened(log_density), axis=-1)}
    if model.background is not None:
        sums["background"], shares = xp.sum(shares[..., -1, :], axis=-1), shares[..., :-1, :]
    if isinstance(model, Products):
        sums |= _sums_of_features(scored, shares, model)
    elif isinstance(model, Noisy):
        form = form_of(model.covariances, model.means)
        sums["first"], second = form.scatter(scored.features, shares)
        doubt = scored.inverses * shares[(..., *[None] * form.axes, slice(None))]
        sums["second"] = second - xp.sum(doubt, axis=-1)
    else:
        if model.dof is not None:
            logs = xp.sum(shares * scored.logs, axis=-1)
            sums["tails"] = Tails(counts=xp.sum(shares, axis=-1), logs=logs)
            most = 1 + model.means.shape[-1] / model.dof
            shares = shares * most[..., None] * xp.exp(-scored.logs)
        own = scored.features if centres is None else expectation.differences(tiles.rows, centres)
        sums["first"], second = model.form.scatter(own, shares)
        sums["second"] = xp.sum(second, axis=-3, keepdims=True) if request.pooled else second
    each, wide = Statistics(counts=xp.sum(shares, axis=-1), **sums), sums["log_likelihood"].dtype
    return each.map(lambda field: xp.sum(field, axis=0, dtype=wide))


def _sums_of_features(scored: _Scored, shares: Array, model: Products) -> dict[str, Array]:
    xp, features = namespace(shares), scored.features
    sums = {"first": matmul(shares, transposed(features)), "second": None}
    if model.whitening is not None:
        weighted = features * xp.sum(shares, axis=-2, keepdims=True)
        sums["second"] = matmul(weighted, transposed(features))[..., None, :, :]
    if scored.projected is not None:
        weighted, width = scored.projected * shares[..., None, :], model.origin.shape[-1]
        flat = xp.reshape(weighted, (*weighted.shape[:-3], -1, weighted.shape[-1]))
        cross = matmul(flat, transposed(features[..., :width, :]))
        cross = transposed(xp.reshape(cross, (*weighted.shape[:-1], width)))
        sums["latent"] = Latent(first=xp.sum(weighted, axis=-1), cross=cross)
    return sums


def _score(tiles: Block, model: Model) -> _Scored:
    if isinstance(model, Products):
        features = model.features(tiles.rows)
        projected = model.projected(features)
        scored = _Scored(
            scores=model.scores(features, projected), features=features, projected=projected
        )
    elif isinstance(model, Noisy):
        offsets = expectation.differences(tiles.rows, model.means)
        scores, pulls, inverses = model.solve(offsets, _errors(tiles, model))
        scored = _Scored(scores=scores, features=pulls, inverses=inverses)
    else:
        offsets, logs = expectation.differences(tiles.rows, model.means), None
        distances = expectation.distances(offsets, model)
        if model.dof is not None:
            logs = expectation.tail_logs(distances, model.dof)
            distances = (model.dof + model.means.shape[-1])[..., None] * logs
        scores = expectation.scores_from(distances, model.constants)
        scored = _Scored(scores=scores, features=offsets, logs=logs)
    if tiles.candidates is not None:
        scored = scored.replace(scores=expectation.among(scored.scores, tiles.candidates))
    if model.background is None and tiles.labels is None:
        return scored
    return scored.replace(
        scores=expectation.completed(scored.scores, model.background, tiles.labels)
    )


def _errors(tiles: Block, model: Noisy) -> Array:
    """The rows' errors (G, 1, D[, D], rows), in the form of the covariances."""
    xp, errors = namespace(tiles.rows), cast(tiles.errors, dtype_of(tiles.rows))
    leading, (width, n_rows) = tiles.rows.shape[:-2], tiles.rows.shape[-2:]
    form = form_of(model.covariances, model.means)
    if form is DENSE and errors.ndim == tiles.rows.ndim:
        errors = DENSE.from_diagonal(errors)
    columns = expectation.as_columns(xp.reshape(errors, (*leading, n_rows, -1)))
    return xp.reshape(columns, (*leading, 1, *[width] * form.axes, n_rows))
