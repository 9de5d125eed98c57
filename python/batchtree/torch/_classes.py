"""The classes whose defaults or bases differ for torch."""

from __future__ import annotations

from typing import Any

from torch.utils import data as torch_data

import batchtree
from batchtree._loader.loader import Sample_co
from batchtree._loader.sampler import EpochSampler, Order
from batchtree._loader.shards import Shard
from batchtree._loader.sources import is_iterable
from batchtree.torch._dicts import TensorDict
from batchtree.torch._rebuilt import MarkedTimeout, serve_rebuilt_loaders


class TensorDataset(batchtree.TensorDataset, torch_data.TensorDataset):  # type: ignore[override]
    """A `batchtree.TensorDataset` of torch tensors that is also torch's `TensorDataset`.

    >>> TensorDataset(x=np.arange(3))[2].x
    tensor(2)
    """

    _framework = "torch"


class ReplayBuffer(batchtree.ReplayBuffer):
    """A `batchtree.ReplayBuffer` that gives torch tensors, whatever was added.

    It keeps the latest `capacity` steps. `help(batchtree.ReplayBuffer)` describes the other arguments.

    >>> buffer = ReplayBuffer(10)
    >>> buffer.add({"obs": np.arange(2), "reward": 0.5})
    >>> buffer.sample(3)["reward"]
    tensor([0.5000, 0.5000, 0.5000])
    """

    _framework = "torch"
    _dict_type = TensorDict


# Frameworks tell from a sampler's class whether to shuffle, and whether it has been sharded already.


class SequentialEpochSampler(EpochSampler, torch_data.SequentialSampler):
    pass


class RandomEpochSampler(EpochSampler, torch_data.RandomSampler):
    replacement = False
    _num_samples = None


class DistributedEpochSampler(EpochSampler, torch_data.DistributedSampler[int]):  # type: ignore[override]
    pass


class DataLoader(batchtree.DataLoader[Sample_co], torch_data.DataLoader[Sample_co]):  # type: ignore[misc]
    """A `batchtree.DataLoader` that gives torch tensors and is also torch's `DataLoader`.

    It takes torch's arguments, and adds others such as `transforms`, `seed`, `shard` and `device`.
    `help(batchtree.DataLoader)` describes each of those. `explain()` shows what runs natively, and
    `state_dict()` gives what a later run needs to resume.

    >>> next(iter(DataLoader(TensorDataset([1, 2, 3]), batch_size=2)))
    [tensor([1, 2])]
    """

    _own_framework = "torch"
    _dict_type = TensorDict
    _batch_sampler_type = torch_data.BatchSampler
    _default_collates = (torch_data.default_collate, torch_data.default_convert)

    # Frameworks read these attributes of torch's loader.
    _IterableDataset_len_called = None
    _iterator = None

    @property
    def _dataset_kind(self) -> int:  # type: ignore[override]
        return torch_data._DatasetKind.Iterable if is_iterable(self.dataset) else torch_data._DatasetKind.Map

    @property
    def timeout(self) -> float:
        """The timeout that was given. A torch loader that is rebuilt with it goes on using the engine."""
        given: float = vars(self)["timeout"]
        if self._is_native is False or not isinstance(given, int | float):
            return given
        marked, threads = MarkedTimeout(given), vars(self).get("num_threads")
        marked.num_threads = threads if isinstance(threads, int) else None
        return marked

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        vars(self)["timeout"] = float(seconds) if isinstance(seconds, MarkedTimeout) else seconds

    def _sampler_type(self, order: Order, shard: Shard) -> type[EpochSampler]:
        if shard:
            return DistributedEpochSampler
        if not isinstance(order, bool | str | batchtree.samplers.Blocks):
            return EpochSampler
        return RandomEpochSampler if order else SequentialEpochSampler

    def _apply_shuffle(self, shuffle: Any) -> Any:
        if not isinstance(self.dataset, torch_data.IterDataPipe):
            return shuffle
        torch_data.graph_settings.apply_shuffle_settings(self.dataset, shuffle)
        return None

    def _needs_torchs_reader(self) -> bool:
        # torch's loader seeds and shards a DataPipe.
        return self.num_workers > 0 or isinstance(
            self.dataset, torch_data.IterDataPipe | torch_data.MapDataPipe
        )


serve_rebuilt_loaders(DataLoader)
