"""The two ways to store a covariance, a precision factor or a second moment.

A precision factor P satisfies P Pᵀ = Σ⁻¹. In the dense form it is upper triangular.
"""

from .._arrays.linalg import cholesky, identity, invert_upper, matmul, transposed
from .._arrays.place import Array, backend_of, namespace


class Form:
    """Operations on D × D matrices that are stored whole (..., D, D), or as diagonals (..., D)."""

    def __init__(self, is_dense: bool) -> None:
        self.is_dense = is_dense
        self.axes = 2 if is_dense else 1  # that one matrix takes

    def __reduce__(self) -> str:
        """Forms are compared by identity, so a copy or a pickle must give the same object."""
        return "DENSE" if self.is_dense else "DIAGONAL"

    def diagonal(self, matrices: Array) -> Array:
        if not self.is_dense:
            return matrices
        if backend_of(matrices) == "torch":  # its older ONNX exporter knows only this spelling
            return matrices.diagonal(0, matrices.ndim - 2, matrices.ndim - 1)
        return namespace(matrices).linalg.diagonal(matrices)

    def from_diagonal(self, values: Array) -> Array:
        return values[..., None] * identity(values) if self.is_dense else values

    def dense(self, matrices: Array) -> Array:
        return matrices if self.is_dense else DENSE.from_diagonal(matrices)

    def outer(self, left: Array, right: Array) -> Array:
        return left[..., :, None] * right[..., None, :] if self.is_dense else left * right

    def summed_outer(self, left: Array, right: Array) -> Array:
        """The sum (B, 1, ...) of the components' outer products, without forming each."""
        if self.is_dense:
            return matmul(transposed(left), right)[:, None, ...]
        return namespace(left).sum(left * right, axis=1, keepdims=True)

    def transpose(self, matrices: Array) -> Array:
        return transposed(matrices) if self.is_dense else matrices

    def multiply(self, left: Array, right: Array) -> Array:
        return matmul(left, right) if self.is_dense else left * right

    def apply(self, matrices: Array, columns: Array) -> Array:
        """Each matrix times its (D, rows) columns."""
        return matmul(matrices, columns) if self.is_dense else matrices[..., None] * columns

    def scatter(self, differences: Array, responsibilities: Array) -> tuple[Array, Array]:
        """Weighted sums of (K, D, rows) differences, and of their outer products."""
        xp, weighted = namespace(differences), differences * responsibilities[..., None, :]
        first = xp.sum(weighted, axis=-1)
        if self.is_dense:
            return first, matmul(weighted, transposed(differences))  # the einsum kn,kin,kjn->kij
        return first, xp.sum(weighted * differences, axis=-1)

    def cholesky(self, matrices: Array) -> tuple[Array, Array]:
        """Lower Cholesky factors, and which matrices have none; those get the identity."""
        if self.is_dense:
            return cholesky(matrices)
        xp = namespace(matrices)
        valid = xp.all((matrices > 0) & xp.isfinite(matrices), axis=-1)
        return xp.sqrt(xp.where(valid[..., None], matrices, 1.0)), ~valid

    def invert(self, factors: Array) -> Array:
        """The inverse of upper triangular factors."""
        return invert_upper(factors) if self.is_dense else 1 / factors

    def precision_diagonal(self, factors: Array) -> Array:
        """One over each column's variance given the others."""
        squares = factors * factors
        return namespace(factors).sum(squares, axis=-1) if self.is_dense else squares

    def broadcast(self, values: Array) -> Array:
        """Give one value per matrix the axes to broadcast against the matrices."""
        return values[(..., *[None] * self.axes)]

    def with_ridge(self, matrices: Array, ridge: float | Array) -> Array:
        """The matrices with a number, or one for each column, added to their diagonals."""
        if is_zero(ridge):
            return matrices
        ones = namespace(matrices).ones_like(self.diagonal(matrices)[:1, :1, :])
        return matrices + self.from_diagonal(ridge * ones)

    def symmetric(self, matrices: Array) -> Array:
        return (matrices + self.transpose(matrices)) / 2

    def average(self, matrices: Array, weights: Array) -> Array:
        """The mean (B, 1, ...) of the components' matrices, by their weights (B, K)."""
        return namespace(weights).sum(matrices * self.broadcast(weights), axis=1, keepdims=True)

    def total(self, matrices: Array) -> Array:
        return namespace(matrices).sum(matrices, axis=tuple(range(-self.axes, 0)))

    def factorise(self, covariances: Array) -> tuple[Array, Array]:
        """Precision factors, and which covariances are not positive definite."""
        lower, failed = self.cholesky(covariances)
        return self.invert(self.transpose(lower)), failed

    def precisions(self, factors: Array) -> Array:
        return self.multiply(factors, self.transpose(factors))

    def covariances(self, factors: Array) -> Array:
        inverse = self.invert(factors)
        return self.multiply(self.transpose(inverse), inverse)

    def roots(self, factors: Array) -> Array:
        """Lower roots L of the covariances, for which L Lᵀ = Σ."""
        return self.transpose(self.invert(factors))

    def log_determinant(self, factors: Array) -> Array:
        xp = namespace(factors)
        return xp.sum(xp.log(self.diagonal(factors)), axis=-1)


DENSE, DIAGONAL = Form(is_dense=True), Form(is_dense=False)


def form_of(matrices: Array, vectors: Array) -> Form:
    """The form of `matrices`, which have the leading axes of `vectors`."""
    return DENSE if matrices.ndim > vectors.ndim else DIAGONAL


def is_zero(amount: float | Array) -> bool:
    """Whether it is the number zero. An array counts as not zero, since reading it may wait."""
    return isinstance(amount, float | int) and not amount
