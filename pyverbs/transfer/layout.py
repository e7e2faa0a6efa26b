"""How a region's arrays lie in memory, and whether two regions lie alike."""

import hashlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyverbs import ArgumentError, ArgumentTypeError
from pyverbs._support import buffers
from pyverbs._support.checks import type_name
from pyverbs.pages import tensor_layout
from pyverbs.transfer.errors import LayoutError

MAX_ARRAYS = 65536
MAX_DIMENSIONS = 64
MAX_DTYPE = 200  # bytes of its name

_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_BUFFER_KINDS = {**dict.fromkeys("bhilqn", 0), **dict.fromkeys("BHILQNc", 1), **dict.fromkeys("efd", 2), "?": 6}


class Layout(NamedTuple):
    """One array of a region. `dtype` is named as NumPy and PyTorch name it, and `strides` count bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @property
    def nbytes(self) -> int:
        """The bytes of the whole array."""
        return math.prod(self.shape) * self.itemsize


def _spacing(layout: Layout, first_axis: int) -> tuple[int, ...]:
    """The strides that say something: that of an axis with one index does not."""
    pairs = list(zip(layout.shape, layout.strides, strict=True))[first_axis:]
    return tuple(stride if extent > 1 and layout.nbytes else 0 for extent, stride in pairs)


def _page_size(layout: Layout) -> int | None:
    """None unless an index of the first axis is one run of bytes."""
    size = math.prod(layout.shape[1:]) * layout.itemsize
    return size if layout.shape and _spacing(layout, 0)[0] in (0, size) else None


class Geometry:
    """What a job needs of a region's layouts, worked out once. Two regions fit if their fingerprints are equal."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = tuple(layouts)
        self.sizes = tuple(layout.nbytes for layout in layouts)
        page_sizes = [_page_size(layout) for layout in layouts]
        self.page_sizes = tuple(size or 0 for size in page_sizes)
        self.paged = None not in page_sizes
        self.num_pages = min((layout.shape[0] for layout in layouts), default=0) if self.paged else 0
        self.fingerprint, self.page_fingerprint = (
            hashlib.sha256(ascii(self._forms(first_axis)).encode()).digest() for first_axis in (0, 1)
        )

    def _forms(self, first_axis: int) -> list[tuple[object, ...]]:
        return [(one.dtype, one.itemsize, one.shape[first_axis:], _spacing(one, first_axis)) for one in self.layouts]

    def mismatch(self, remote: "Geometry", paged: bool) -> LayoutError:
        if len(self.layouts) != len(remote.layouts):
            counts = f"{len(self.layouts)} arrays and the remote one {len(remote.layouts)}"
            return LayoutError(f"the local region has {counts}; register the same list on both sides")
        for side, geometry in ("local", self), ("remote", remote):
            if paged and not geometry.paged:
                at = [_page_size(layout) for layout in geometry.layouts].index(None)
                return LayoutError(
                    f"array {at} of the {side} region, {_show(geometry.layouts[at])}, has no pages: a page is an index "
                    "of the first axis, which must be the outermost in memory; register a list of its slices instead"
                )
        at = [a == b for a, b in zip(self._forms(paged), remote._forms(paged), strict=True)].index(False)
        cure = "only the first axis may differ" if paged else "make them alike, or give pages= to move a part"
        return LayoutError(
            f"array {at} is {_show(self.layouts[at])} here and {_show(remote.layouts[at])} at the peer; {cure}"
        )


def _show(layout: Layout) -> str:
    return f"{layout.dtype!r} of shape {layout.shape} and strides {layout.strides}"


def _kind(code: int, bits: int) -> str:
    return "bool" if code == 6 else f"{_DLPACK_KINDS.get(code, f'dlpack{code}_')}{bits}"


def _layout(dtype: object, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Layout:
    name = str(dtype).removeprefix("torch.").encode(errors="backslashreplace")
    if len(name) > MAX_DTYPE:  # a structure with many fields
        name = name[: MAX_DTYPE // 2] + b"... " + hashlib.sha256(name).hexdigest().encode()
    if len(shape) > MAX_DIMENSIONS:
        raise ArgumentError(f"this array has {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS}")
    buffers.dense_size(list(shape), [stride // (itemsize or 1) for stride in strides] if itemsize else None, 8)
    return Layout(name.decode(errors="ignore"), tuple(shape), tuple(strides), itemsize)


def describe(array: Any) -> tuple[Layout, Any]:
    """Returns its layout, and what to register: a view of its bytes, since not every dtype can be exported."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(array, numpy.ndarray):
        if array.dtype.hasobject:
            raise ArgumentError("this array holds pointers to Python objects; use a numeric type")
        layout = _layout(array.dtype, array.shape, array.strides, array.itemsize)
        flat = numpy.asarray(array).transpose(_outermost_first(layout)).reshape(-1)
        if layout.nbytes and not (flat.flags.c_contiguous and numpy.may_share_memory(flat, array)):
            raise ArgumentError("this array has gaps between its items; use numpy.ascontiguousarray()")
        return layout, flat.view("u1") if layout.nbytes else None
    if torch and isinstance(array, torch.Tensor):
        try:
            size = array.element_size()
            layout = _layout(array.dtype, array.shape, [stride * size for stride in array.stride()], size)
            return layout, array.detach().as_strided([array.numel()], [1]).view(torch.uint8)
        except RuntimeError as error:
            raise ArgumentError(f"this tensor is not plain bytes ({error}); use a dense, resolved copy") from None
    if hasattr(array, "__dlpack__"):
        code, bits, shape, steps = tensor_layout(array)
        if bits % 8:
            raise ArgumentError(f"this tensor's items have {bits} bits; view it as bytes")
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))] if steps is None else steps
        dtype = getattr(array, "dtype", _kind(code, bits))
        return _layout(dtype, shape, [step * bits // 8 for step in steps], bits // 8), array
    try:
        view = buffers.view_of(array)
    except ArgumentTypeError:
        message = f"a region is an array, a tensor or a buffer, or a list of those; not {type_name(array)}"
        raise ArgumentTypeError(message + "; use list(it.values())" * isinstance(array, dict)) from None
    kind = _BUFFER_KINDS.get(view.format)
    dtype = view.format if kind is None else _kind(kind, 8 * view.itemsize)
    return _layout(dtype, view.shape or (), view.strides or (), view.itemsize), array


def _outermost_first(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
