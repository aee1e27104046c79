"""The base class of covariance types. Its fields alone describe the six plain ones.

Those are full, tied, diag, spherical, tied_diag and tied_spherical.

Inside, every type is stored as (B, K or 1, D, D) or (B, K or 1, D), so that it broadcasts against
the components. Users see scikit-learn's shapes.
"""

from dataclasses import dataclass
from typing import ClassVar

from ..._arrays.place import Array, namespace
from ..forms import DENSE, Form


@dataclass(frozen=True)
class CovarianceType:
    name: str
    form: Form
    shared: bool = False  # one covariance serves every component
    isotropic: bool = False  # one variance serves every column

    # Whether sums of covariances of this type are of this type too.
    linear: ClassVar[bool] = True

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """The shape that users see, without a batch axis."""
        matrix = () if self.isotropic else (n_features,) * self.form.axes
        return matrix if self.shared else (n_components, *matrix)

    def expand(self, public: Array, n_features: int) -> Array:
        """From a batch in the users' shape to the stored one."""
        stored = public[:, None, ...] if self.shared else public
        if self.isotropic:
            return namespace(stored).broadcast_to(stored[..., None], (*stored.shape, n_features))
        return stored

    def squeeze(self, stored: Array) -> Array:
        """From the stored shape to a batch in the users' one."""
        public = stored[..., 0] if self.isotropic else stored
        return public[:, 0, ...] if self.shared else public

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        """The most likely covariances of this type, given each component's own and its weight.

        A type that must iterate begins at the `previous` ones, and only has to improve on them.
        """
        if self.shared and covariances.shape[1] == weights.shape[1]:
            covariances = self.form.average(covariances, weights)
        return self.average_columns(covariances)

    def average_components(self, values: Array) -> Array:
        """Average values (B, K, ...) over the components, if the type gives them one covariance."""
        return namespace(values).mean(values, axis=1, keepdims=True) if self.shared else values

    def average_columns(self, values: Array) -> Array:
        """Average values over the columns, if the type gives all columns one variance."""
        if not self.isotropic:
            return values
        xp = namespace(values)
        return xp.broadcast_to(xp.mean(values, axis=-1, keepdims=True), values.shape)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Free parameters of all the covariances."""
        dense = n_features * (n_features + 1) // 2
        each = 1 if self.isotropic else dense if self.form is DENSE else n_features
        return each * (1 if self.shared else n_components)

    def fewest_rows(self, n_features: int) -> int:
        """The rows that one component needs for its parameters to be determined."""
        return 1 if self.shared else n_features + 1 if self.form is DENSE else 2
