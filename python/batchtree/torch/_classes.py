"""The classes whose defaults or bases differ for torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from torch.utils import data as torch_data

import batchtree
from batchtree.torch._dicts import TensorDict


class TensorDataset(batchtree.TensorDataset, torch_data.TensorDataset):
    """A `batchtree.TensorDataset` of torch tensors that is also torch's `TensorDataset`."""

    _framework = "torch"


def _refuse_to_collate(samples: Any) -> NoReturn:
    raise NotImplementedError(
        "this loader was rebuilt from the parts of a batchtree DataLoader, and would skip its transforms"
    )


class DataLoader(batchtree.DataLoader, torch_data.DataLoader[Any]):  # type: ignore[misc]
    """A `batchtree.DataLoader` that gives torch tensors and is also torch's `DataLoader`."""

    _own_framework = "torch"
    _dict_type = TensorDict

    # torch's other attributes, which frameworks read.
    _dataset_kind = torch_data._DatasetKind.Map
    _IterableDataset_len_called = None
    _iterator = None

    @functools.cached_property
    def batch_sampler(self) -> torch_data.BatchSampler:  # type: ignore[override]
        return torch_data.BatchSampler(self.sampler, self.batch_size, self.drop_last)

    def _begin_pass(self) -> Callable[[], Any]:
        given = vars(self).get("batch_sampler")
        if given is not None and (given.batch_size, given.drop_last) != (self.batch_size, self.drop_last):
            raise NotImplementedError(
                "DataLoader: changing batch_sampler is not supported; make a new loader"
            )
        return super()._begin_pass()

    @property
    def collate_fn(self) -> Any:  # type: ignore[override]
        return _refuse_to_collate if self._transforms or self._batch_transform else torch_data.default_collate
