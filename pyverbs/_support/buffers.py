"""Getting at the memory of a user's object, and keeping it where it is."""

import contextlib
import io
import math
import mmap
import os
import sys
import weakref
from typing import Any

from pyverbs._support.errors import ArgumentError, ArgumentTypeError

_NATIVE_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")
_DLPACK_CUDA = 2
_GAPS = "is not contiguous; use a contiguous copy, as from numpy.ascontiguousarray() or tensor.contiguous()"


def view_of(source: Any) -> memoryview:
    """Returns a view of a buffer that is one run of plain bytes."""
    kind = type(source).__name__
    try:
        view = memoryview(source)
    except TypeError:
        raise ArgumentTypeError(f"a buffer is needed, such as a bytearray or a NumPy array, not {kind}") from None
    except (ValueError, BufferError) as error:
        raise ArgumentError(f"this {kind} does not give out its memory: {error}") from None
    if not view.contiguous:
        raise ArgumentError(f"this {kind} {_GAPS}")
    if "O" in "".join(view.format.split(":")[::2]):  # field names stand between colons
        raise ArgumentError(f"this {kind} holds pointers to Python objects; use a numeric type")
    return view


def integers_of(source: Any, name: str) -> memoryview | None:
    """Returns a view of a flat array of integers, which may have gaps; or None for a NumPy scalar."""
    try:
        view = memoryview(source)
    except (ValueError, BufferError) as error:
        raise ArgumentError(f"{name} does not give out its memory: {error}") from None
    if not view.ndim:
        return None
    if view.ndim > 1 or view.suboffsets or view.format.lstrip(_NATIVE_ORDER) not in set("?bBhHiIlLqQnN"):
        found = f"{view.ndim} dimensions and type {view.format[:20]!r}"
        raise ArgumentTypeError(f"{name} must be a flat array of native integers, not one of {found}")
    return view


def gpu_of(tensor: Any) -> int | None:
    """Returns the ordinal of a CUDA tensor's device, or None for anything else."""
    try:
        kind, ordinal = tensor.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, ValueError):
        return None
    return int(ordinal) if kind == _DLPACK_CUDA else None


def capsule_of(tensor: Any, **stream: int | None) -> object:
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        if tensor.is_neg():  # it would export the values without their sign
            raise ArgumentError("this tensor is a negated view; use tensor.resolve_neg()")
        if tensor.requires_grad:
            tensor = tensor.detach()
        if tensor.is_cuda and tensor.device.index != torch.cuda.current_device():  # it exports only from that one
            with torch.cuda.device(tensor.device):
                return capsule_of(tensor, **stream)
    try:
        try:
            return tensor.__dlpack__(max_version=(1, 0), copy=False, **stream)
        except TypeError:  # a producer from before DLPack 1.0
            return tensor.__dlpack__(**stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"this {type(tensor).__name__} does not give out its memory: {error}") from None


def dense_size(shape: list[int], strides: list[int] | None, bits: int) -> int:
    """Returns the bytes of a tensor whose elements, in some order, fill one run of memory."""
    count = math.prod(shape)
    if strides is not None and count:
        expected = 1
        for stride, extent in sorted(zip(strides, shape, strict=True)):
            if extent > 1 and stride != expected:
                raise ArgumentError(f"this tensor {_GAPS}")
            expected *= extent
    return (count * bits + 7) // 8


def resize_guards(source: Any) -> list[object]:
    """Returns objects that, while they live, keep the owner of exported memory from moving it."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    guards: list[object] = []
    while source is not None:
        if numpy and isinstance(source, numpy.ndarray):
            guards.append(weakref.ref(source))  # stops even resize(refcheck=False)
            source = source.base
        elif isinstance(source, memoryview):
            source = source.obj
        elif torch and isinstance(source, torch.Tensor):
            # Sharing a storage with NumPy is the one public way to forbid its resize_().
            with contextlib.suppress(RuntimeError, TypeError):
                guards.append(torch.empty(0, dtype=torch.uint8).set_(source.untyped_storage()).numpy())
            break
        else:
            # numpy.ndarray(buffer=source) holds no view of it, so it could be resized or unmapped.
            with contextlib.suppress(TypeError, ValueError, BufferError):
                guards.append(memoryview(source))
            break
    return guards


class _Descriptor(io.FileIO):
    def __del__(self) -> None:
        self.close()  # without the warning: being dropped is how it is meant to go


def duplicate(fd: int) -> io.FileIO:
    try:
        return _Descriptor(os.dup(fd))
    except OSError as error:
        raise ArgumentError(f"cannot use descriptor {fd}: {error.strerror}") from None


def map_file(fd: int, origin: int, length: int) -> memoryview:
    try:
        return memoryview(mmap.mmap(fd, length, offset=origin))
    except (OSError, ValueError) as error:
        raise ArgumentError(f"the CPU cannot map this dma-buf ({error}); reach it by RDMA instead") from None
