"""The two ways to store a covariance, a precision factor or a second moment.

A precision factor P satisfies P Pᵀ = Σ⁻¹. In the dense form it is upper triangular.
"""

from abc import ABC, abstractmethod

from .._arrays.linalg import cholesky, identity, invert_upper, matmul, transposed
from .._arrays.place import Array, backend_of, namespace


class Form(ABC):
    """How D×D matrices are stored: in their last `axes` axes."""

    axes: int

    def __reduce__(self) -> str:
        """There is one of each, which copies and pickles must preserve."""
        return type(self).__name__.upper()

    @abstractmethod
    def diagonal(self, matrices: Array) -> Array: ...

    @abstractmethod
    def from_diagonal(self, values: Array) -> Array: ...

    @abstractmethod
    def dense(self, matrices: Array) -> Array: ...

    @abstractmethod
    def outer(self, left: Array, right: Array) -> Array: ...

    @abstractmethod
    def summed_outer(self, left: Array, right: Array) -> Array:
        """The sum (B, 1, ...) of the components' outer products, without forming each."""

    @abstractmethod
    def transpose(self, matrices: Array) -> Array: ...

    @abstractmethod
    def multiply(self, left: Array, right: Array) -> Array: ...

    @abstractmethod
    def apply(self, matrices: Array, columns: Array) -> Array:
        """Each matrix times its (D, rows) columns."""

    @abstractmethod
    def scatter(self, differences: Array, responsibilities: Array) -> tuple[Array, Array]:
        """Weighted sums of (K, D, rows) differences, and of their outer products."""

    @abstractmethod
    def cholesky(self, matrices: Array) -> tuple[Array, Array]:
        """Lower Cholesky factors, and which matrices have none; those get the identity."""

    @abstractmethod
    def invert(self, factors: Array) -> Array:
        """The inverse of upper triangular factors."""

    @abstractmethod
    def precision_diagonal(self, factors: Array) -> Array:
        """One over each column's variance given the others."""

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


class Dense(Form):
    axes = 2

    def diagonal(self, matrices: Array) -> Array:
        if backend_of(matrices) == "torch":  # its older ONNX exporter knows only this spelling
            return matrices.diagonal(0, matrices.ndim - 2, matrices.ndim - 1)
        return namespace(matrices).linalg.diagonal(matrices)

    def from_diagonal(self, values: Array) -> Array:
        return values[..., None] * identity(values)

    def dense(self, matrices: Array) -> Array:
        return matrices

    def outer(self, left: Array, right: Array) -> Array:
        return left[..., :, None] * right[..., None, :]

    def summed_outer(self, left: Array, right: Array) -> Array:
        return matmul(transposed(left), right)[:, None, ...]

    def transpose(self, matrices: Array) -> Array:
        return transposed(matrices)

    def multiply(self, left: Array, right: Array) -> Array:
        return matmul(left, right)

    def apply(self, matrices: Array, columns: Array) -> Array:
        return matmul(matrices, columns)

    def scatter(self, differences: Array, responsibilities: Array) -> tuple[Array, Array]:
        weighted = differences * responsibilities[..., None, :]
        second = matmul(weighted, transposed(differences))  # the einsum kn,kin,kjn->kij
        return namespace(weighted).sum(weighted, axis=-1), second

    def cholesky(self, matrices: Array) -> tuple[Array, Array]:
        return cholesky(matrices)

    def invert(self, factors: Array) -> Array:
        return invert_upper(factors)

    def precision_diagonal(self, factors: Array) -> Array:
        return namespace(factors).sum(factors * factors, axis=-1)


class Diagonal(Form):
    axes = 1

    def diagonal(self, matrices: Array) -> Array:
        return matrices

    def from_diagonal(self, values: Array) -> Array:
        return values

    def dense(self, matrices: Array) -> Array:
        return DENSE.from_diagonal(matrices)

    def outer(self, left: Array, right: Array) -> Array:
        return left * right

    def summed_outer(self, left: Array, right: Array) -> Array:
        return namespace(left).sum(left * right, axis=1, keepdims=True)

    def transpose(self, matrices: Array) -> Array:
        return matrices

    def multiply(self, left: Array, right: Array) -> Array:
        return left * right

    def apply(self, matrices: Array, columns: Array) -> Array:
        return matrices[..., None] * columns

    def scatter(self, differences: Array, responsibilities: Array) -> tuple[Array, Array]:
        xp = namespace(differences)
        weighted = differences * responsibilities[..., None, :]
        return xp.sum(weighted, axis=-1), xp.sum(weighted * differences, axis=-1)

    def cholesky(self, matrices: Array) -> tuple[Array, Array]:
        xp = namespace(matrices)
        valid = xp.all((matrices > 0) & xp.isfinite(matrices), axis=-1)
        return xp.sqrt(xp.where(valid[..., None], matrices, 1.0)), ~valid

    def invert(self, factors: Array) -> Array:
        return 1 / factors

    def precision_diagonal(self, factors: Array) -> Array:
        return factors * factors


def is_zero(amount: float | Array) -> bool:
    """Of a number, or an array in its place. An array is never read, and counts as not zero."""
    return isinstance(amount, float | int) and not amount


DENSE, DIAGONAL = Dense(), Diagonal()


def form_of(matrices: Array, vectors: Array) -> Form:
    """The form of `matrices`, which have the leading axes of `vectors`."""
    return DENSE if matrices.ndim > vectors.ndim else DIAGONAL
