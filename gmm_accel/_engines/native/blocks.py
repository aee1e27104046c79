"""A block of rows as the kernels take it."""

import numpy as np

from ..._arrays.place import HOST, Array
from ..._model.block import Block
from . import interface
from .interface import checked

ALL = slice(None)


def crossing(
    block: Block, dtype: str, n_columns: int, members: slice = ALL, span: slice = ALL
) -> interface.Block:
    """These members' part of a block, copied only if it has another dtype or is unaligned."""
    sets = members if block.rows.shape[0] > 1 else ALL

    def part(field: Array) -> np.ndarray:
        values = HOST.put(field[sets, span], dtype)
        return values if values.flags.aligned else values.copy()

    rows = part(block.rows)
    n_sets, n_rows, _ = rows.shape
    fields = {"rows": checked(rows, dtype, (n_sets, n_rows, n_columns), strided=True)}
    for name, field in ("weights", block.weights), ("labels", block.labels):
        if field is not None:
            fields[name] = checked(part(field), dtype, (n_sets, n_rows), strided=True)
    n_errors = 0
    if block.errors is not None:
        errors = part(block.errors).reshape(n_sets, n_rows, -1)
        n_errors = n_columns ** (block.errors.ndim - 2)
        fields["errors"] = checked(errors, dtype, (n_sets, n_rows, n_errors), strided=True)
    return interface.Block(n_sets=n_sets, n_rows=n_rows, n_errors=n_errors, **fields)
