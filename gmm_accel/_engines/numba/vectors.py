"""Vector primitives for the kernels, as wide as the host's registers.

A `Pack` is `DEPTH` registers that are treated as one value, so that each operation keeps several
independent chains busy. It is an array of vectors, because LLVM breaks one long vector into scalars
unless its length is a power of two. Matrices are C-contiguous, and no bound is checked.
"""

import math
import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


def _host_registers() -> tuple[int, int]:
    """Bytes in a register, and registers in a pack: four packs and their operands must fit."""
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    if "+avx512f" in features and config.ENABLE_AVX:
        return 64, 4
    if "+neon" in features:
        return 16, 4
    return 32 if "+avx" in features and config.ENABLE_AVX else 16, 3


REGISTER_BYTES, DEPTH = _host_registers()
_INDEX = ir.IntType(32)


class Pack(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Pack({dtype})")

    @property
    def element(self) -> Any:
        return ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()

    @property
    def llvm(self) -> Any:
        return ir.ArrayType(self.register, DEPTH)

    @property
    def register(self) -> Any:
        return ir.VectorType(self.element, self.lanes)


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, pack.llvm)


def _packed(builder: Any, registers: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(registers))


def _address(
    context: Any, builder: Any, signature: Any, values: Any, to: Any, down: int = 0, along: int = 0
) -> Any:
    """A pointer to the `along`th `to` from ``matrix[row + down, column]``, the first arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(matrix.shape, 1)
    offset = builder.add(builder.mul(builder.add(row, row.type(down)), width), column)
    first = builder.bitcast(builder.gep(matrix.data, [offset]), to.as_pointer())
    return builder.gep(first, [_INDEX(along)])


def _shuffle(builder: Any, left: Any, right: Any, indices: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(indices)), list(indices))
    return builder.shuffle_vector(left, right, mask)


def _splat(builder: Any, pack: Pack, scalar: Any) -> Any:
    single = builder.insert_element(ir.Constant(pack.register, None), scalar, _INDEX(0))
    return _shuffle(builder, single, single, [0] * pack.lanes)


def _all(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """Elements of the array's dtype in one register."""
    count = Pack(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of ``matrix[row, column]``, and do not wait for it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        reading, kept_close, as_data = _INDEX(0), _INDEX(3), _INDEX(1)
        builder.call(function, [address, reading, kept_close, as_data])

    return types.void(matrix, row, column), build


@intrinsic
def spread(_: Any, array: Any, value: Any) -> Any:
    """A pack of the array's dtype with `value` everywhere."""
    pack = Pack(array.dtype)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = context.cast(builder, values[1], value, pack.dtype)
        return _packed(builder, [_splat(builder, pack, scalar)] * DEPTH)

    return pack(array, value), build


def _loader(load: Callable[..., Any]) -> Any:
    """An intrinsic ``(matrix, row, column)``; `load` is given a function that reads from there."""

    def typed(_: Any, matrix: Any, row: Any, column: Any) -> Any:
        pack = Pack(matrix.dtype)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def read(kind: Any, **shift: int) -> Any:
                address = _address(context, builder, signature, values, kind, **shift)
                return builder.load(address, align=1)

            return _packed(builder, load(builder, pack, read))

        return pack(matrix, row, column), build

    typed.__name__ = load.__name__
    return intrinsic(typed)


@_loader
def load(builder: Any, pack: Pack, read: Any) -> Any:
    """A whole pack along one row."""
    return [read(pack.register, along=i) for i in range(DEPTH)]


@_loader
def load_value(builder: Any, pack: Pack, read: Any) -> Any:
    """One element, in every lane."""
    return [_splat(builder, pack, read(pack.element))] * DEPTH


@_loader
def load_repeated(builder: Any, pack: Pack, read: Any) -> Any:
    """One register along a row, `DEPTH` times."""
    return [read(pack.register)] * DEPTH


@_loader
def load_down(builder: Any, pack: Pack, read: Any) -> Any:
    """One register from each of `DEPTH` successive rows."""
    return [read(pack.register, down=i) for i in range(DEPTH)]


@_loader
def load_values(builder: Any, pack: Pack, read: Any) -> Any:
    """`DEPTH` successive elements, each in all lanes of its own register."""
    return [_splat(builder, pack, read(pack.element, along=i)) for i in range(DEPTH)]


def _storer(direction: str) -> Any:
    """An intrinsic ``(matrix, row, column, pack)`` that lays the registers "along" or "down"."""

    def store(_: Any, matrix: Any, row: Any, column: Any, pack: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
            for i, register in enumerate(cgutils.unpack_tuple(builder, values[3])):
                to = _address(context, builder, signature, values, pack.register, **{direction: i})
                builder.store(register, to, align=1)

        return types.void(matrix, row, column, pack), build

    return intrinsic(store)


store, store_down = _storer("along"), _storer("down")


@intrinsic
def add_sums(_: Any, totals: Any, row: Any, column: Any, pack: Any) -> Any:
    """Add the sum of each register to `DEPTH` successive elements of a float64 matrix."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def fold(left: Any, right: Any, run: int, count: int) -> Any:
            """Halve each run of lanes by adding its two halves."""
            low = [i for i in range(count) if i % run < run // 2]
            halves = (_shuffle(builder, left, right, [i + up for i in low]) for up in (0, run // 2))
            return builder.fadd(*halves)

        parts, run = cgutils.unpack_tuple(builder, values[3]), pack.lanes
        parts += parts[-1:] * (4 - DEPTH)
        sums = fold(parts[0], parts[1], run, 2 * run), fold(parts[2], parts[3], run, 2 * run)
        run //= 2
        total = _shuffle(builder, *sums, range(4)) if run == 1 else fold(*sums, run, 4 * run)
        while (run := run // 2) > 1:
            total = fold(total, total, run, 4 * run)
        total = _shuffle(builder, total, total, range(DEPTH))
        wide = ir.VectorType(ir.DoubleType(), DEPTH)
        address = _address(context, builder, signature, values, wide)
        total = total if total.type == wide else builder.fpext(total, wide)
        builder.store(builder.fadd(builder.load(address, align=1), total), address, align=1)

    return types.void(totals, row, column, pack), build


@intrinsic
def count_nonzero(_: Any, pack: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, zero = ir.IntType(64)(0), _all(pack.register, 0.0)
        for register in cgutils.unpack_tuple(builder, values[0]):
            mask = builder.fcmp_unordered("!=", register, zero)
            bits = builder.zext(builder.bitcast(mask, ir.IntType(pack.lanes)), total.type)
            total = builder.add(total, builder.ctpop(bits))
        return total

    return types.int64(pack), build


def _each(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Builds an operation on packs from ``compute(builder, *registers)``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(*(cgutils.unpack_tuple(builder, value) for value in values), strict=True)
        return _packed(builder, (compute(builder, *registers) for registers in operands))

    return build


def _unary(compute: Callable[..., Any]) -> Any:
    def typed(_: Any, x: Any) -> Any:
        return x(x), _each(lambda builder, register: compute(builder, x, register))

    typed.__name__ = compute.__name__
    return intrinsic(typed)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c"""
    return a(a, b, c), _each(lambda builder, *registers: _llvm(builder, "fmuladd", *registers))


@intrinsic
def if_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a > b, and `no` in the others."""

    def choose(builder: Any, *registers: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *registers[:2]), *registers[2:])

    return a(a, b, yes, no), _each(choose)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), _each(lambda builder, x, y: getattr(builder, instruction)(x, y))

    @overload(operation, inline="always")
    def _(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda a, b: apply(a, b)) if isinstance(a, Pack) and a == b else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@_unary
def sqrt(builder: Any, pack: Pack, x: Any) -> Any:
    return _llvm(builder, "sqrt", x)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _all(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _llvm(builder, "fmuladd", result, x, _all(x.type, coefficient))
    return result


def _layout(pack: Pack) -> tuple[Any, int, int]:
    """The integer vector of a register's bits, its mantissa's width and its exponent's bias."""
    limits = np.finfo(pack.dtype.name)
    bits = ir.VectorType(ir.IntType(limits.bits), pack.lanes)
    return bits, int(limits.nmant), limits.maxexp - 1


@_unary
def exp(builder: Any, pack: Pack, x: Any) -> Any:
    """exp(x) = 2ⁿ exp(r), by Taylor's series for |r| ≤ ½ log 2, where the result is normal."""
    bits, mantissa, bias = _layout(pack)
    # Adding this rounds to a whole number, and leaves n + bias in the lowest bits.
    rounder = _all(x.type, 1.5 * 2**mantissa + bias)
    shifted = _llvm(builder, "fmuladd", x, _all(x.type, 1 / math.log(2)), rounder)
    n = builder.fsub(shifted, rounder)
    coarse = 355 / 512  # few enough bits that n · coarse is exact
    for part in (coarse, float(Decimal(2).ln() - Decimal(coarse))):
        x = _llvm(builder, "fmuladd", n, _all(x.type, -part), x)
    terms = [1 / math.factorial(i) for i in range(7 if mantissa < 52 else 13)]
    series = _polynomial(builder, x, terms)
    power = builder.shl(builder.bitcast(shifted, bits), _all(bits, mantissa))
    return builder.fmul(series, builder.bitcast(power, x.type))


@_unary
def log(builder: Any, pack: Pack, x: Any) -> Any:
    """log(2ⁿ m) = n log 2 + 2 atanh((m − 1) / (m + 1)), for √½ ≤ m < √2 and a normal x > 0."""
    bits, mantissa, _ = _layout(pack)
    whole, lowest = builder.bitcast(x, bits), builder.bitcast(_all(x.type, math.sqrt(0.5)), bits)
    n = builder.ashr(builder.sub(whole, lowest), _all(bits, mantissa))
    m = builder.bitcast(builder.sub(whole, builder.shl(n, _all(bits, mantissa))), x.type)
    s = builder.fdiv(builder.fsub(m, _all(x.type, 1.0)), builder.fadd(m, _all(x.type, 1.0)))
    terms = [2 / (2 * i + 1) for i in range(5 if mantissa < 52 else 10)]
    series = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), terms))
    return _llvm(builder, "fmuladd", builder.sitofp(n, x.type), _all(x.type, math.log(2)), series)
