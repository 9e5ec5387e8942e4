"""A compiled survey that reads layouts straight from torch's tensor objects.

Asking Python for one tensor's layout takes longer than torch's `cat` spends on that tensor altogether, so
long lists need this. The C++ structures are private: no offset is assumed. Each is found by looking for
known values in sample tensors, the whole is checked against torch's public answers, and if anything
disagrees, tensors are read in Python instead.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kernellab.runtime.compat.torch_state import torch_symbol
from kernellab.runtime.cpu.jit import BUFFER, python_function
from kernellab.runtime.cpu.memory import address_of, call, pointer
from kernellab.runtime.layout import ALIGNMENT
from kernellab.runtime.survey import PLAIN_TYPES, Survey

Words = npt.NDArray[np.int64]

(_ITEMS, _TYPE, _TENSOR, _PARAMETER, _IMPL, _STORAGE, _DATA, _REQUIRES_GRAD, _RANK, _KEYS, _KEY_MASK) = range(
    11
)
_ITEMSIZES = 11
"""From here on, the fields give the size of an element by the number of its dtype, or 0."""
_INLINE_DIMS = 5
# In words after the rank: sizes, strides, storage offset, element count, then dtype and device in one word.
_STORAGE_OFFSET = 1 + 2 * _INLINE_DIMS
_KIND = _STORAGE_OFFSET + 2
_KIND_MASK = (1 << 32) - 1
_DTYPE_MASK = 0xFF
_IMPL_WORDS = 23
HEADER = 4
"""A fingerprint's first words end in the rank. Each tensor then has its misalignment, sizes and strides."""
_CHECKSUM = 2
_MANY_TENSORS = 64
_DECLINED, _TRACKED, _MIXED = -1, 1, 2
_PROMOTED = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
)


class _LongFingerprint(bytes):
    """Python's hash of all the bytes would take as long as reading the tensors did."""

    def __hash__(self) -> int:
        return hash(self[: 8 * HEADER])


def _read_fields(known: bytes, items: int, itemsize: int, rank: int, addresses: Words, blank: bytes) -> int:
    """Fill in `addresses` and a `blank` fingerprint, from tensors that differ at most in dtype and layout."""
    fields, fingerprint = pointer(address_of(known), np.int64), pointer(address_of(blank), np.int64)
    flags = checksum = 0
    at = HEADER
    for index in range(len(addresses)):
        tensor = pointer(pointer(items, np.int64)[fields[_ITEMS] + index], np.int64)
        if tensor[fields[_TYPE]] != fields[_TENSOR] and tensor[fields[_TYPE]] != fields[_PARAMETER]:
            return _DECLINED
        impl_address = tensor[fields[_IMPL]]
        impl = pointer(impl_address, np.int64)
        dims = pointer(impl_address + 8 * fields[_RANK], np.int64)
        keys = impl[fields[_KEYS]] & fields[_KEY_MASK]
        kind = dims[_KIND] & _KIND_MASK
        if index == 0:
            fingerprint[0] = keys
            fingerprint[1] = kind
            fingerprint[HEADER - 1] = rank
        other = kind ^ fingerprint[1]
        size = fields[_ITEMSIZES + (kind & _DTYPE_MASK)] if other else itemsize
        if keys != fingerprint[0] or other > _DTYPE_MASK or dims[0] != rank:
            return _DECLINED
        if not size or not impl[fields[_STORAGE]]:
            return _DECLINED
        flags |= call(fields[_REQUIRES_GRAD], (impl_address,)) & 1 if fields[_REQUIRES_GRAD] else _TRACKED
        flags |= _MIXED if other else 0

        sizes = pointer(impl_address + 8 * fields[_RANK] + 8 if rank <= _INLINE_DIMS else dims[1], np.int64)
        data = pointer(impl[fields[_STORAGE]], np.int64)[fields[_DATA]]
        if not data and dims[_STORAGE_OFFSET + 1]:
            return _DECLINED
        addresses[index] = data + dims[_STORAGE_OFFSET] * size
        fingerprint[at] = addresses[index] & (ALIGNMENT - 1) | other * ALIGNMENT
        checksum += fingerprint[at]
        for dim in range(rank):
            length, stride = sizes[dim], sizes[max(rank, _INLINE_DIMS) + dim]
            fingerprint[at + 1 + dim], fingerprint[at + 1 + rank + dim] = length, stride
            checksum = 31 * checksum + length + (stride << 20)
        at += 1 + 2 * rank
    fingerprint[_CHECKSUM] = checksum
    return flags


def decode(fingerprint: bytes) -> tuple[Words, Words, Words]:
    """Misalignment, sizes and strides: one row for each tensor."""
    words = np.frombuffer(fingerprint, np.int64)
    rank = int(words[HEADER - 1])
    rows = words[HEADER:].reshape(-1, 1 + 2 * rank)
    return rows[:, 0], rows[:, 1 : 1 + rank], rows[:, 1 + rank :]


def make_survey() -> Callable[[tuple[Any, ...]], Survey | None] | None:
    """The compiled survey, or None if this torch does not lay its tensors out in a way that we can find."""
    try:
        with torch.inference_mode(False):
            fields = _find_fields().tobytes()
    except (AttributeError, ValueError, RuntimeError):
        return None
    read = python_function(_read_fields, f"i8({BUFFER}, i8, i8, i8, i8[::1], {BUFFER})", nogil=False)
    empty, int64 = np.empty, np.dtype(np.int64)

    def survey(tensors: tuple[Any, ...]) -> Survey | None:
        first, count = tensors[0], len(tensors)
        rank = first.ndim
        kind = bytes if count < _MANY_TENSORS else _LongFingerprint
        # Bytes may be written while they are new, and nobody has seen or hashed them.
        addresses, fingerprint = empty(count, int64), kind(8 * (HEADER + count * (1 + 2 * rank)))
        flags = read(fields, id(tensors), first.itemsize, rank, addresses, fingerprint)
        if 0 <= flags < _MIXED:
            return fingerprint, addresses, flags
        # Only a fingerprint of one dtype is plain bytes, which `cat`'s table is made from.
        return None if flags == _DECLINED else ((fingerprint,), addresses, flags & _TRACKED)

    return survey if _agrees_with_torch(survey) else None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _sample(*shape: int, dtype: torch.dtype = torch.float32, device: str = "cpu") -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def _find_fields() -> Words:
    """Where each field is, in words. A ValueError means that one was not where it can be."""
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        raise ValueError("not a 64-bit Python")
    plain = _sample(1000).as_strided((2, 3, 4, 5, 6), (11, 13, 17, 19, 23), 29).detach()
    head = _words(id(plain), object.__basicsize__ // 8 + 2)
    impl = _words(plain._cdata, _IMPL_WORDS)
    rank = impl.index(plain.numel()) - _KIND + 1
    if impl[rank : rank + _KIND] != [plain.ndim, *plain.shape, *plain.stride(), 29, plain.numel()]:
        raise ValueError("sizes and strides are stored differently")
    deep = _sample(*[1] * (_INLINE_DIMS + 1))
    if _words(deep._cdata, _IMPL_WORDS)[rank + 1] == 1:
        raise ValueError("more dims than expected are stored inline")
    # Only a GPU could show the device's index. It is the byte after the device's type, which this does show.
    meta = _sample(1, device="meta")
    if (impl[rank + _KIND] ^ _words(meta._cdata, _IMPL_WORDS)[rank + _KIND]) & _KIND_MASK & ~0xFF0000:
        raise ValueError("the device does not follow the dtype")

    storage = plain.untyped_storage()
    keys = torch._C._dispatch_keys(plain).raw_repr()
    with torch.inference_mode():
        autograd_keys = keys ^ torch._C._dispatch_keys(_sample(1)).raw_repr()
    itemsizes = [0] * (_DTYPE_MASK + 1)
    for dtype in _PROMOTED:
        sample = _sample(1, dtype=dtype)
        itemsizes[_words(sample._cdata, _IMPL_WORDS)[rank + _KIND] & _DTYPE_MASK] = dtype.itemsize
    return np.array(
        [
            tuple.__basicsize__ // 8,
            head.index(id(torch.Tensor)),
            *map(id, PLAIN_TYPES),
            head.index(plain._cdata),
            impl.index(storage._cdata),
            _words(storage._cdata, 6).index(storage.data_ptr()),
            # Where this C++ method has another name, Python is asked instead.
            torch_symbol("_ZNK3c1010TensorImpl13requires_gradEv"),
            rank,
            impl.index(keys),
            ~autograd_keys,
            *itemsizes,
        ]
    )


def _agrees_with_torch(survey: Callable[[tuple[Any, ...]], Survey | None]) -> bool:
    for shape in ((7,), (2, 3, 4, 5, 6), (2, 3, 4, 5, 6, 7, 8)):
        view = _sample(*shape).transpose(0, -1)[1:]
        found = survey((view,))
        if found is None or not isinstance(found[0], bytes) or found[1][0] != view.data_ptr():
            return False
        _, sizes, strides = decode(found[0])
        if tuple(sizes[0]) != view.shape or tuple(strides[0]) != view.stride():
            return False
    plain = _sample(2, dtype=torch.complex64)
    others = (plain.conj(), plain.to("meta"), plain[None], None)
    mixed = (plain, plain[1:], _sample(4, dtype=torch.int16)[3:])
    found = survey(mixed)
    if found is None or isinstance(found[0], bytes) or list(found[1]) != [one.data_ptr() for one in mixed]:
        return False
    negated = plain.conj().imag
    return not any(survey((plain, other)) for other in others) and not survey((plain.real, negated))
