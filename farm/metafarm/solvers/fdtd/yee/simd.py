"""Explicit vectors of float32 for Numba.

The kernel reads a dozen overlapping runs of one array, which is more than LLVM's vectoriser will
check for aliasing. With this type the kernel is vectorised by construction; LLVM splits it into
whatever registers the processor has.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its stub keeps the first argument, which Numba supplies

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """`array[at : at + WIDTH]`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))

    return lanes(types.float32), emit


def _window(start: int) -> Any:
    """Lanes `start` onwards of two consecutive vectors: cheaper than an unaligned load."""

    @intrinsic
    def shuffle(_: Any, first: Any, second: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            mask = ir.VectorType(_INT, WIDTH)(list(range(start, start + WIDTH)))
            return builder.shuffle_vector(*args, mask)

        return lanes(lanes, lanes), emit

    return shuffle


one_ahead, one_behind = _window(1), _window(WIDTH - 1)


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return lanes(lanes, lanes), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda left, right: apply(left, right)) if left == right == lanes else None

    overload(function)(choose)


for _function, _instruction in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
):
    _define(_function, _instruction)

FLUSH_DENORMALS = 0x9FC0  # the x86 control word's default, with its two flush-to-zero bits set


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Set the x86 floating-point control word and return the old one. Elsewhere, do nothing.

    Decaying fields pass through denormal numbers, on which Intel cores are many times slower.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if platform.machine() not in ("x86_64", "AMD64"):
            return args[0]
        slot = cgutils.alloca_once(builder, _INT)
        kind = ir.FunctionType(ir.VoidType(), [slot.type])
        read, write = (
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}mxcsr")
            for name in ("st", "ld")
        )
        builder.call(read, [slot])
        old = builder.load(slot)
        builder.store(args[0], slot)
        builder.call(write, [slot])
        return old

    return types.int32(types.int32), emit
