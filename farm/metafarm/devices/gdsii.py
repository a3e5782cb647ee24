"""Writes a GDSII file as a stream, so that memory does not grow with the number of shapes."""

import math
import struct
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from metafarm.common.arrays import Integers

# Each record begins with its length in bytes, and then one of these codes.
HEADER, BGNLIB, LIBNAME, UNITS, ENDLIB = 0x0002, 0x0102, 0x0206, 0x0305, 0x0400
BGNSTR, STRNAME, ENDSTR, BOUNDARY, SREF = 0x0502, 0x0606, 0x0700, 0x0800, 0x0A00
LAYER, DATATYPE, XY, ENDEL = 0x0D02, 0x0E02, 0x1003, 0x1100
SNAME, STRANS, ANGLE = 0x1206, 0x1A01, 0x1C05
# The dates of the last change and access are fixed, so that one design always gives one file.
DATES = struct.pack(">6h", 2000, 1, 1, 0, 0, 0) * 2


class GdsWriter:
    """Writes the cell TOP, which places shapes, and then one cell for each shape.

    Args:
        file: Where to write.
        steps: The number of database units in a micrometre. All coordinates are in those units.
    """

    def __init__(self, file: BinaryIO, steps: int) -> None:
        self._file = file
        file.write(_record(HEADER, struct.pack(">h", 600)) + _record(BGNLIB, DATES))
        file.write(_record(LIBNAME, b"metafarm"))
        file.write(_record(UNITS, _real(1 / steps) + _real(1e-6 / steps)))
        file.write(_record(BGNSTR, DATES) + _record(STRNAME, b"TOP"))

    def place(self, name: bytes, turn: float, places: Integers) -> None:
        """Add a reference to a shape, turned by `turn` degrees, at each of [(x, y), place]."""
        start = _record(SREF) + _record(SNAME, name)
        if turn:
            start += _record(STRANS, bytes(2)) + _record(ANGLE, _real(turn % 360))
        one = np.frombuffer(start + _record(XY, bytes(8)) + _record(ENDEL), np.uint8)
        records = np.tile(one, (places.shape[1], 1))
        records[:, -12:-4] = places.T.astype(">i4", order="C").view(np.uint8)
        self._file.write(records.data)

    def define(self, name: bytes, layer: int, datatype: int, polygons: Iterable[Integers]) -> None:
        """Add a shape's cell, from [vertex, (x, y)] polygons. Nothing can be placed after this."""
        self._file.write(_record(ENDSTR) + _record(BGNSTR, DATES) + _record(STRNAME, name))
        for vertices in polygons:
            closed = np.vstack([vertices, vertices[:1]]).astype(">i4").tobytes()
            self._file.write(_record(BOUNDARY) + _record(LAYER, struct.pack(">h", layer)))
            self._file.write(_record(DATATYPE, struct.pack(">h", datatype)))
            self._file.write(_record(XY, closed) + _record(ENDEL))

    def finish(self) -> None:
        self._file.write(_record(ENDSTR) + _record(ENDLIB))


def _record(code: int, data: bytes = b"") -> bytes:
    data += bytes(len(data) % 2)
    return struct.pack(">2H", 4 + len(data), code) + data


def _real(value: float) -> bytes:
    """Encode a number of zero or more as a power of 16, offset by 64, and a 56-bit fraction."""
    power = math.ceil(math.frexp(value)[1] / 4)
    return bytes([64 + power]) + round(math.ldexp(value, 56 - 4 * power)).to_bytes(7)
