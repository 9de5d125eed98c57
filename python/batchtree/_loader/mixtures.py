"""How a loader reads a `Mixture`, and takes it on from epoch to epoch."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._base.libraries import TORCH_DATA, is_exactly, is_torchs
from batchtree._datasets.mixture import Mixture
from batchtree._datasets.windows import Windows
from batchtree._loader.orders import Keyed, Sequenced, Turn, Turns
from batchtree._loader.packed import Packed
from batchtree._loader.registry import Native, Recognise, recognisers
from batchtree._loader.sampler import EpochSampler
from batchtree._loader.sources import joined, overriding
from batchtree.samplers import Blocks


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    if not isinstance(dataset, Mixture):
        return None
    return overriding(dataset, Mixture) or joined(
        "Mixture", map(recognise, dataset.datasets), dataset._mixing().view
    )


def is_accelerates(value: Any, *classes: str) -> bool:
    return is_exactly(value, "accelerate.data_loader", *classes)


def sampler_within(units: Any) -> Any:
    """Finds the sampler under the wrappers that only batch its rows, share them out or skip them."""
    while is_accelerates(units, "BatchSamplerShard", "SkipBatchSampler"):
        units = units.batch_sampler
    return units.sampler if is_exactly(units, TORCH_DATA, "BatchSampler") else units


def _own_round(sampler: Any) -> tuple[bool, int, int] | None:
    """Gives a sampler's own shuffle flag, seed and epoch, if any, since only those agree among ranks."""
    if is_exactly(sampler, TORCH_DATA, "DistributedSampler"):
        return bool(sampler.shuffle), sampler.seed % 2**64, sampler.epoch
    if is_accelerates(sampler, "SeedableRandomSampler") and not sampler.replacement:
        return True, sampler.initial_seed % 2**64, sampler.epoch
    return None


def _shuffles(order: Sequenced) -> bool | None:
    """Whether a plain sampler shuffles. Any other gives None, since its rows may not be replaced."""
    sampler = order.units
    if kept := _own_round(sampler_within(sampler)):
        return kept[0]
    if is_exactly(sampler, TORCH_DATA, "BatchSampler"):
        sampler = sampler.sampler
    if is_exactly(sampler, TORCH_DATA, "RandomSampler") and not sampler.replacement:
        return True
    return False if is_exactly(sampler, TORCH_DATA, "SequentialSampler") else None


def continued(turns: Turns, dataset: Any, order: Sequenced, state: _core.LoaderState) -> Turns:
    """Gives the turns of a torch sampler, with the rows that a mixture has at those places in this epoch."""
    if not isinstance(dataset, Mixture) or (shuffles := _shuffles(order)) is None:
        return turns
    _, seed, epoch = _own_round(sampler_within(order.units)) or (shuffles, state.seed or 0, state.epoch)
    drawn = dataset._mixing().epoch_rows(shuffles, seed, epoch).drawn

    def turn_of(number: int, oldest: int) -> Turn | None:
        turn = turns(number, oldest)
        return turn and (drawn(turn[0]) if isinstance(turn[0], list) else drawn([turn[0]])[0], *turn[1:])

    return turn_of


def warn_if_held_back(dataset: Any, order: Keyed | Sequenced, own: EpochSampler) -> None:
    """Warns, in an epoch after the first, if the order keeps a mixture from going on to its other rows."""
    ours = (
        [own]
        if isinstance(order, Keyed)
        else [each for each in order.chain if isinstance(each, EpochSampler)]
    )
    if ours:
        goes_on = isinstance(ours[0].order, bool | str | Blocks)
    else:
        goes_on = isinstance(order, Sequenced) and _shuffles(order) is not None
    if _is_held_back(dataset, goes_on):
        _core.warn_of_held_mixture()


def warn_if_rebuilt_repeats(dataset: Any, sampler: Any, *, is_native: bool) -> None:
    """Does the same in a later pass of a rebuilt loader, where only the sampler can know the epoch."""
    if isinstance(sampler, EpochSampler):
        goes_on = isinstance(sampler.order, bool | str | Blocks)
    else:
        goes_on = is_native and _own_round(sampler) is not None
    if _is_held_back(dataset, goes_on):
        _core.warn_of_held_mixture()


def _is_held_back(dataset: Any, goes_on: bool = False) -> bool:
    if isinstance(dataset, Mixture):
        is_short = not goes_on and dataset._mixing().leaves_rows_out()
        return is_short or any(_is_held_back(each, goes_on) for each in dataset.datasets)
    if is_torchs(dataset, "ConcatDataset"):
        return any(map(_is_held_back, dataset.datasets))
    is_view = isinstance(dataset, Packed | Windows) or is_torchs(dataset, "Subset")
    return is_view and _is_held_back(getattr(dataset, "dataset", None))


recognisers.append(_recognise)
