"""Hugging Face's `Trainer` with our loader. This is the only module that imports transformers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchtree._base.extras import needed
from batchtree._base.warning import warn_user

needed("torch", "batchtree.transformers")
needed("transformers", "batchtree.transformers")

# ruff: noqa: E402
import torch
import transformers
from torch.utils import data as torch_data
from transformers import trainer_pt_utils

from batchtree import _core
from batchtree._base.libraries import is_a
from batchtree._base.publishing import publish
from batchtree._base.seeds import draw_seed
from batchtree._loader.passes import BatchIterator
from batchtree._loader.sources import is_iterable
from batchtree.torch import DataLoader
from batchtree.torch._rebuilt import MarkedTimeout

__all__ = ["Trainer", "TrainerMixin"]

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    raise ImportError(
        f"batchtree.transformers needs a Trainer that has get_resumed_dataloader, as transformers 5.27 does, "
        f"but transformers is {transformers.__version__}"
    )

_Base: Any = transformers.Trainer if TYPE_CHECKING else object


def _state_file(checkpoint: str, rank: int) -> Path:
    return Path(checkpoint, f"loader_state_{rank}.pt")


class _RestOfEpoch(BatchIterator):
    """A resumed pass. If a stream turns out to have ended, `Trainer` starts the next epoch itself."""

    def _begin(self) -> _core.Pass | None:
        made = super()._begin()
        self._prepare = None
        return made


class _TrainingLoader(DataLoader[Any]):
    """This loader resumes in its first `set_epoch`, by which `Trainer` says where it takes the run to be."""

    # These are the state that a checkpoint holds, and the batches of the epoch that `Trainer` counts as done.
    saved: dict[str, Any] | None = None
    batches_done = 0
    # This is a sampler that would otherwise draw from the global generator, which ranks and runs do not
    # share.
    unseeded: Any = None
    # `Trainer` counts the epochs of a dataset without a length afresh in each run.
    _epochs_before = 0

    def set_epoch(self, epoch: int) -> None:
        saved, done, self.saved, self.batches_done = self.saved, self.batches_done, None, 0
        if saved is not None or done:
            self._resume(saved, epoch, done)
        if self._order.schedule.pending() is None:
            # torch's loader draws this much at each epoch, so the model's own draws stay what they were.
            draw_seed(None, from_torch=True)
        epoch += self._epochs_before
        if self.unseeded is not None:
            self.unseeded.generator = torch.Generator().manual_seed((self.seed + epoch) % 2**63)
        if not is_iterable(self.dataset) and hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        super().set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        is_midway = self._order.schedule.pending() is not None
        return (_RestOfEpoch if is_midway else BatchIterator)(self, self._setup)

    def _resume(self, saved: dict[str, Any] | None, epoch: int, done: int) -> None:
        position = done * (self.batch_size or 1) * self._order.num_replicas
        if saved is not None and not isinstance(self.dataset, Sized):
            self._epochs_before = saved["epoch"] - epoch
        elif saved is None or (saved["epoch"], saved["position"]) != (epoch, position):
            if not done:
                return
            cause = "has no state of this loader" if saved is None else "counts batches differently"
            warn_user(f"Trainer: the checkpoint {cause}, so rows of this epoch may be lost or repeated")
            saved = self.state_dict() | {"epoch": epoch, "position": position}
        try:
            self.load_state_dict(saved)
        except _core.Error as error:
            error.add_note("To go on with other data, set ignore_data_skip=True in the TrainingArguments.")
            raise


class TrainerMixin(_Base):  # type: ignore[misc]
    """Gives our loader to a subclass of transformers' `Trainer`. List it first among the bases.

    >>> import transformers
    >>> from batchtree.transformers import TrainerMixin
    >>> class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer): ...
    """

    _training_loader: _TrainingLoader | None = None
    _resumed_from: str | None = None
    _has_loaded_rng_state = False

    def _get_dataloader(
        self,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Callable[[Any], Any] | None = None,
        is_training: bool = False,
        dataloader_key: str | None = None,
    ) -> Any:
        if is_training and self._shares_rows_plainly():
            return self._make_training_loader(dataset, description, batch_size, sampler_fn)
        # Accelerate's wrapper stays, since it takes the ranks' padding out of the gathered predictions.
        loader = super()._get_dataloader(
            dataset, description, batch_size, sampler_fn, is_training, dataloader_key
        )
        if (inner := getattr(loader, "base_dataloader", None)) is not None:
            inner.timeout = MarkedTimeout(inner.timeout)
            if not is_training:
                # A resumed run may not repeat this evaluation, so it must leave the global generator alone.
                inner.generator = torch.Generator().manual_seed(self.args.seed)
        return loader

    def _shares_rows_plainly(self) -> bool:
        """Whether each process is a rank that takes batches of its own."""
        args, accelerator = self.args, self.accelerator
        rows = self._train_batch_size * args.gradient_accumulation_steps * args.world_size
        return bool(
            self.get_total_train_batch_size(args) == rows
            and getattr(accelerator, "parallelism_config", None) is None
            and accelerator.distributed_type not in ("XLA", "MEGATRON_LM")
            and not accelerator.split_batches
            and not accelerator.dispatch_batches
        )

    def _make_training_loader(
        self, dataset: Any, description: str, batch_size: int, sampler_fn: Callable[[Any], Any] | None
    ) -> _TrainingLoader:
        args, collate = self.args, self.data_collator
        if is_a(dataset, "datasets", "Dataset"):
            dataset = self._remove_unused_columns(dataset, description=description)
        else:
            collate = self._get_collator_with_removed_columns(collate, description=description)
        sampler: Any = None if sampler_fn is None or is_iterable(dataset) else sampler_fn(dataset)
        order: dict[str, Any] = {"batch_size": batch_size, "drop_last": args.dataloader_drop_last}
        if args.world_size > 1:
            order["shard"] = args.process_index, args.world_size
        if isinstance(sampler, trainer_pt_utils.BatchRebalanceSampler):
            # This sampler makes this rank's batches itself.
            order = {"batch_sampler": sampler}
        elif type(sampler) is torch_data.RandomSampler and _takes_each_row_once(sampler, dataset):
            order["shuffle"], sampler = True, None
        elif not (type(sampler) is torch_data.SequentialSampler and len(sampler) == len(dataset)):
            order["sampler"] = sampler
        loader = _TrainingLoader(
            dataset,
            **order,
            collate_fn=collate,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type not in ("cpu", "mps"),
            persistent_workers=args.dataloader_persistent_workers,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            prefetch_factor=args.dataloader_prefetch_factor,
            seed=args.seed if args.data_seed is None else args.data_seed,
        )
        if getattr(sampler, "generator", True) is None:
            loader.unseeded = sampler
        return loader

    def _prepare_for_training(
        self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: Any
    ) -> Any:
        model, loader = super()._prepare_for_training(max_steps, train_dataloader, resume_from_checkpoint)
        self._training_loader = loader if isinstance(loader, _TrainingLoader) else None
        self._resumed_from, self._has_loaded_rng_state = resume_from_checkpoint, False
        if self._training_loader is not None and resume_from_checkpoint and not self.args.ignore_data_skip:
            files = (_state_file(resume_from_checkpoint, rank) for rank in (self.args.process_index, 0))
            if (file := next(filter(Path.is_file, files), None)) is not None:
                with trainer_pt_utils.safe_globals():  # type: ignore[no-untyped-call]
                    loader.saved = torch.load(file, weights_only=True)
        return model, loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The loader for the rest of an epoch of which `num_batches` are done. It does not read those."""
        if not isinstance(dataloader, _TrainingLoader):
            # Accelerate's way of skipping hides a sampler on several ranks from `set_epoch`.
            if hasattr(dataloader, "set_epoch"):
                dataloader.set_epoch(int(self.state.epoch))
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.batches_done = num_batches
        # `Trainer` restores the generators only after the first batches, whose own draws would then be lost.
        self._load_rng_state(self._resumed_from)
        self._has_loaded_rng_state = True
        return dataloader

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if not self._has_loaded_rng_state:
            super()._load_rng_state(checkpoint)
        self._has_loaded_rng_state = False

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        if self._training_loader is not None:
            torch.save(self._training_loader.state_dict(), _state_file(output_dir, self.args.process_index))


def _takes_each_row_once(sampler: torch_data.RandomSampler, dataset: Any) -> bool:
    return not sampler.replacement and sampler.generator is None and len(sampler) == len(dataset)


class Trainer(TrainerMixin, transformers.Trainer):
    """transformers' `Trainer`, with our loader for training, evaluation and prediction.

    A checkpoint holds the loader's state, so a resumed run gets the batches of an unbroken one without
    reading those before them. The shuffle follows `data_seed`, or else `seed`.

    >>> import transformers
    >>> from batchtree.transformers import Trainer
    >>> issubclass(Trainer, transformers.Trainer)
    True
    """


publish(__name__)
