"""The methods that move a dict between the ranks of `torch.distributed`."""

from __future__ import annotations

import collections
import dataclasses
import io
import math
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from batchtree import _core
from batchtree._base.wrong_calls import described
from batchtree._dict.family import Family

# Any dtype can be viewed at an offset that is a multiple of this.
_ALIGNMENT = 16


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def _packed(tensors: list[Any], device: Any = None) -> Any:
    """Packs the bytes of all the tensors in one, so that they travel as one message."""
    import torch

    device = device or (tensors[0].device if tensors else "cpu")
    block = torch.zeros(sum(_aligned(tensor.nbytes) for tensor in tensors), dtype=torch.uint8, device=device)
    for place, tensor in zip(_unpacked(block, _layout(tensors)), tensors, strict=True):
        place.copy_(tensor.detach())
    return block


def _layout(tensors: list[Any]) -> list[tuple[Any, Any]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _unpacked(block: Any, layout: list[tuple[Any, Any]]) -> Iterator[Any]:
    start = 0
    for shape, dtype in layout:
        nbytes = math.prod(shape) * dtype.itemsize
        yield block[start : start + nbytes].view(dtype).view(shape)
        start += _aligned(nbytes)


@dataclasses.dataclass(frozen=True)
class _Parcel:
    """A dict as a pickle, less its dense torch tensors, which travel beside it as a block of bytes."""

    pickled: bytes
    layout: list[tuple[Any, Any]]
    nbytes: int
    device: Any

    @classmethod
    def of(cls, tree: Any, device: Any = None) -> tuple[Self, Any]:
        import torch

        tensors: list[Any] = []

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if type(value) is not torch.Tensor or value.layout != torch.strided:
                    return None
                tensors.append(value)
                return len(tensors) - 1

        Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(tree)
        block = _packed(tensors, device)
        return cls(file.getvalue(), _layout(tensors), len(block), block.device), block

    def opened(self, block: Any) -> Any:
        tensors = list(_unpacked(block, self.layout))

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return tensors[number]

        return Unpickler(io.BytesIO(self.pickled)).load()


@dataclasses.dataclass(frozen=True)
class _Reduction:
    """A reduction under way, whose result is stored once it has been waited for."""

    work: Any
    store: Callable[[], None]

    def is_completed(self) -> bool:
        return bool(self.work.is_completed())

    def wait(self, *timeout: Any) -> bool:
        self.work.wait(*timeout)
        self.store()
        return True


def _tags(first: int, *, scattered: bool) -> Iterator[int]:
    """Yields the tags that tensordict gives its messages, so that the other rank may use either library."""
    tag = first - 1
    while True:
        tag += 1
        if scattered:
            tag = int.from_bytes(np.random.default_rng(tag).bytes(8)) % 10_000
        yield tag


def _check_peer(method: str, name: str, rank: int | None, group_rank: int | None, group: Any) -> None:
    if (rank is None) == (group_rank is None) or (group_rank is not None and group is None):
        raise _core.ArgumentError(f"{method}: give either {name}, or group_{name} with its group")


def _buckets(tensors: dict[Any, Any], most_bytes: int) -> Iterator[list[Any]]:
    """Groups the keys by device and dtype. A bucket of several tensors has at most `most_bytes`."""
    filling: dict[Any, tuple[list[Any], int]] = {}
    for key, tensor in tensors.items():
        keys, nbytes = filling.get((tensor.device, tensor.dtype), ([], 0))
        if keys and nbytes + tensor.nbytes > most_bytes:
            yield keys
            keys, nbytes = [], 0
        keys.append(key)
        filling[tensor.device, tensor.dtype] = keys, nbytes + tensor.nbytes
    yield from (keys for keys, _ in filling.values())


class Collectives(Family):
    def broadcast(self, src: int, *, group: Any = None, device: Any = None) -> Self:
        """A copy of the dict of rank `src`, on every rank. The others' dicts may be empty.

        Its structure is pickled, so use it only among ranks that you trust.
        """
        import torch

        is_source = torch.distributed.get_rank() == src
        parcels: list[Any] = [None]
        if is_source:
            parcels[0], block = _Parcel.of(self, device)
        torch.distributed.broadcast_object_list(parcels, src, group)
        parcel = parcels[0]
        if not is_source:
            block = torch.empty(parcel.nbytes, dtype=torch.uint8, device=device or parcel.device)
        torch.distributed.broadcast(block, src, group)
        result: Self = parcel.opened(block)
        return result

    def all_gather(self, *, group: Any = None) -> list[Self]:
        """Copies of every rank's dict, in the order of the ranks. They may differ in keys and shapes.

        Their structures are pickled, so use it only among ranks that you trust.
        """
        import torch

        parcel, block = _Parcel.of(self)
        parcels = [parcel] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(parcels, parcel, group)
        block = torch.nn.functional.pad(block, (0, max(each.nbytes for each in parcels) - len(block)))
        blocks = [torch.empty_like(block) for _ in parcels]
        torch.distributed.all_gather(blocks, block, group)
        return [each.opened(theirs) for each, theirs in zip(parcels, blocks, strict=True)]

    def all_reduce(
        self, op: Any = None, *, group: Any = None, async_op: bool = False, bucket_bytes: int | None = None
    ) -> list[Any] | None:
        """Reduces each array over the ranks, in place, by `op` or else by summing.

        With `bucket_bytes`, small arrays travel together. With `async_op` it returns objects to `wait()` for.
        """
        import torch

        if bucket_bytes is not None and bucket_bytes < 1:
            raise _core.ArgumentError(f"all_reduce: bucket_bytes must be positive, not {bucket_bytes}")
        kinds = torch.distributed.ReduceOp, torch.distributed.ReduceOp.RedOpType
        if op is not None and type(op) not in kinds:
            raise _core.DTypeError(f"all_reduce: expected a ReduceOp for op but got {described(op)}")
        tensors = self._messages("all_reduce")
        # Memory that two keys share would be counted twice if it were reduced in place.
        owners = collections.Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())

        def start(keys: list[Any]) -> _Reduction:
            members = [tensors[key] for key in keys]
            is_in_place = len(keys) == 1 and owners[members[0].untyped_storage().data_ptr()] == 1
            flat = members[0].view(-1) if is_in_place else torch.cat([member.view(-1) for member in members])

            def store() -> None:
                for key, member, part in zip(
                    keys, members, flat.split([each.numel() for each in members]), strict=True
                ):
                    self._store(key, part.view(member.shape))

            reduce = torch.distributed.ReduceOp.SUM if op is None else op
            return _Reduction(torch.distributed.all_reduce(flat, reduce, group, async_op=True), store)

        reductions = [start(keys) for keys in _buckets(tensors, bucket_bytes or -1)]
        if async_op:
            return reductions
        for reduction in reductions:
            reduction.wait()
        return None

    def send(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> None:
        """Sends the arrays to a rank that calls `recv` on a dict with the same keys, shapes and dtypes.

        Each is a message, with tags from `init_tag` on. With `consolidated` they are all one.
        """
        import torch

        _check_peer("send", "dst", dst, group_dst, group)
        tensors = list(self._messages("send").values())
        for tensor, tag in zip(
            [_packed(tensors)] if consolidated else tensors,
            _tags(init_tag, scattered=pseudo_rand),
            strict=False,
        ):
            if group_dst is None:
                torch.distributed.send(tensor, dst, group, tag)
            else:
                group.send([tensor], group_dst, tag).wait()

    def recv(
        self,
        src: int | None = None,
        *,
        group: Any = None,
        group_src: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> int | None:
        """Overwrites the arrays with what a rank sends. Returns the last tag, unless `consolidated`."""
        import torch

        _check_peer("recv", "src", src, group_src, group)
        tensors = self._messages("recv")
        values = list(tensors.values())
        messages, tag = [_packed(values)] if consolidated else values, init_tag - 1
        for message, tag in zip(messages, _tags(init_tag, scattered=pseudo_rand), strict=False):
            if group_src is None:
                torch.distributed.recv(message, src, group, tag)
            else:
                group.recv([message], group_src, tag).wait()
        for key, value in zip(
            tensors, _unpacked(messages[0], _layout(values)) if consolidated else values, strict=True
        ):
            self._store(key, value)
        return None if consolidated else tag

    def _messages(self, method: str) -> dict[Any, Any]:
        """Gives the arrays as contiguous torch tensors, sorted by key so that all ranks agree."""
        tensors = {}
        for key, leaf in sorted(
            self.items(True, True), key=lambda item: item[0] if isinstance(item[0], tuple) else item[:1]
        ):
            tensor: Any = _core.convert(leaf, "torch")
            if not _core.is_torch_tensor(tensor):
                raise _core.DTypeError(f"{method}: {key!r} has dtype {leaf.dtype}, which torch lacks")
            # JAX's memory must not be written to.
            is_writable = tensor is leaf or isinstance(leaf, np.ndarray | _core.Tensor)
            tensors[key] = (tensor.detach() if is_writable else tensor.clone()).contiguous()
        return tensors

    def _store(self, key: Any, value: Any) -> None:
        leaf = self.get(key)
        if not _core.is_torch_tensor(leaf):
            self.set_(key, value)
        elif leaf.data_ptr() != value.data_ptr():
            leaf.detach().copy_(value)
