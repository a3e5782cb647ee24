"""Three operations on addresses, which Numba lacks or compiles slowly for a GPU.

They check no bounds, and the arrays that they return know only where they start. `target.py` has
a plain version of each for the simulator.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.typing import signature
from numba.cuda.extending import intrinsic

from metafarm.solvers.fdtd.yee.equations import Function

ADDRESS = ir.IntType(64)
GLOBAL = 1  # LLVM's address space for the device's main memory


def viewer(kind: type) -> Function:
    """Return a device function that views an array as one of another type."""
    result = numba.types.Array(numba.from_dtype(np.dtype(kind)), 1, "C")

    def emit(context: Any, builder: Any, types: Any, arguments: Any) -> Any:
        given = context.make_array(types.args[0])(context, builder, arguments[0])
        view = context.make_array(result)(context, builder)
        view.data = builder.bitcast(given.data, view.data.type)
        return view._getvalue()

    return intrinsic(lambda _, array: (signature(result, array), emit))


@intrinsic
def onward(_: Any, array: Any, at: Any) -> Any:
    """Return `array[at:]` for an unsigned `at`, in one instruction where indexing takes five."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        pointer = view.data.type
        in_global = ir.PointerType(pointer.pointee, addrspace=GLOBAL)
        start = builder.ptrtoint(builder.addrspacecast(view.data, in_global), ADDRESS)
        width, registers = ("wide.u32", "=l,r,l") if at.bitwidth == 32 else ("lo.u64", "=l,l,l")
        code = f"mad.{width} $0, $1, {array.dtype.bitwidth // 8}, $2;"
        form = ir.FunctionType(ADDRESS, [arguments[1].type, ADDRESS])
        address = builder.asm(form, code, registers, [arguments[1], start], side_effect=False)
        for promise in ("readnone", "nounwind"):  # so that repeated and unused ones are dropped
            address.attributes.add(promise)
        view.data = builder.addrspacecast(builder.inttoptr(address, in_global), pointer)
        return view._getvalue()

    return signature(array, array, at), emit


@intrinsic
def prefetch(_: Any, array: Any) -> Any:
    """Start `array[0]` on its way to the L2 cache."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        form, address = ir.FunctionType(ir.VoidType(), [ADDRESS]), builder.ptrtoint(data, ADDRESS)
        builder.asm(form, "prefetch.global.L2 [$0];", "l", [address], side_effect=True)

    return signature(numba.types.void, array), emit
