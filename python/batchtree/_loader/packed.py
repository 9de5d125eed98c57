"""Documents of any length as rows of one length. It is here because it reads them as a loader does."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping
from typing import Any

from batchtree import _core
from batchtree._base.libraries import is_torchs
from batchtree._base.versions import Versioned
from batchtree._base.warning import warn_user
from batchtree._base.wrong_calls import described
from batchtree._datasets.array_dict import as_dataset
from batchtree._datasets.mixture import Mixture
from batchtree._dict import TensorDict
from batchtree._io.tables import from_table
from batchtree._loader.registry import Native, Recognise, document_readers, packing_faults, recognisers
from batchtree._loader.sources import overriding, parts_of, recognise
from batchtree._loader.translation import Column, Samples, Translation


class Packed(Versioned):
    """A dataset of rows of exactly `length` tokens, from the documents in the `Ragged` fields of `data`.

    A row is a dict of those fields, of `position_ids`, which count from 0 in each document of the row, and of
    `segment_ids`, which number its documents from 1. Both are 0 on padding. Other fields are left out, and
    documents that come without a name are "input_ids".

    split: Joins the documents in order and cuts across them. If false, each stays whole, placed by best fit.
    pad: What fills the end of a row. A dict such as `{"labels": -100}` gives it by field, and the rest get 0.

    >>> row = Packed({"input_ids": Ragged([[5, 6, 7], [8]])}, 5)[0]
    >>> row["input_ids"], row["position_ids"], row["segment_ids"]
    (array([5, 6, 7, 8, 0]), array([0, 1, 2, 0, 0]), array([1, 1, 1, 2, 0]))
    """

    # This caches the packed rows, with the class of a batch.
    _opened: tuple[Native, _core.Source] | None = None

    def __init__(
        self, data: Any, length: int, split: bool = True, pad: float | Mapping[Any, float] = 0
    ) -> None:
        self.dataset, self.length = _as_documents(data), operator.index(length)
        if not 0 < self.length <= 2**31:
            raise _core.ArgumentError(f"Packed: expected a length from 1 to 2^31 but got {length}")
        if split not in (True, False):
            raise _core.ArgumentError(f"Packed: expected True or False for split but got {described(split)}")
        self.split = bool(split)
        self.pad = (
            {key: _number(each) for key, each in pad.items()} if isinstance(pad, Mapping) else _number(pad)
        )
        self._open()

    def _open(self) -> tuple[Native, _core.Source]:
        if self._opened is None:
            documents, structure, samples = _documents_of(self.dataset)
            pad, field_pads = (0, self.pad) if isinstance(self.pad, dict) else (self.pad, {})
            lone_key = "input_ids" if structure is object else None
            view = _core.packed(documents, self.length, self.split, pad, field_pads, lone_key)
            is_dict = issubclass(structure, _core.TensorDict)
            source = _core.Source(view)
            self._opened = Native(view, structure if is_dict else dict, _casts(source, samples)), source
        return self._opened

    def __len__(self) -> int:
        return self._open()[1].length

    def __getitem__(self, index: int) -> Any:
        (_, structure, samples), source = self._open()
        rows: Any = _core.packed_rows(source, [index], TensorDict if structure is dict else structure)
        if isinstance(samples, Samples):
            return {name: rows[name][0].astype(each.dtype) for name, each in samples.columns.items()}
        return rows[0].to_dict() if structure is dict else rows[0]

    def _choice_of_rows(self) -> int:
        return self._open()[1].choice

    def __repr__(self) -> str:
        return f"Packed(rows={len(self)}, length={self.length}, split={self.split})"

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_opened": None}


def _number(pad: Any) -> float:
    if isinstance(pad, numbers.Integral) and -(2**63) <= int(pad) < 2**63:
        return int(pad)
    if isinstance(pad, numbers.Real) and not isinstance(pad, numbers.Integral):
        return float(pad)
    # A tokenizer without a padding token gives None.
    raise _core.DTypeError(f"Packed: expected a number or a dict of them for pad but got {described(pad)}")


def _as_documents(data: Any) -> Any:
    """Lists of documents, as a tokenizer returns them, are copied into a `Ragged`."""
    try:
        if isinstance(data, list | tuple):
            return _core.Ragged(data)
        if isinstance(data, Mapping) and not isinstance(data, _core.TensorDict):
            data = {key: _core.Ragged(rows) if _lists_rows(rows) else rows for key, rows in data.items()}
            data = {key: rows for key, rows in data.items() if not isinstance(rows, list)} or data
    except _core.Error as error:
        _core.add_context(error, "Packed: data: ")
        raise
    return as_dataset(data)


def _lists_rows(value: Any) -> bool:
    return isinstance(value, list) and all(hasattr(row, "__len__") for row in value[:1])


def _documents_of(dataset: Any) -> Native:
    found = _documents_in(dataset)
    if isinstance(found, str) and hasattr(dataset, "__arrow_c_stream__") and not _read_by_adapter(dataset):
        found = recognise(from_table(dataset), TensorDict)
    if isinstance(found, str) or isinstance(found.translation, Translation):
        cause = found if isinstance(found, str) else "it has a transform of its own"
        raise _core.DTypeError(
            f"Packed: expected data that the engine can read, with Ragged fields, but {cause}"
        )
    return found


def _read_by_adapter(dataset: Any) -> Native | str | None:
    return next(filter(None, (read(dataset) for read in document_readers)), None)


def _documents_in(dataset: Any) -> Native | str:
    found = _read_by_adapter(dataset)
    if isinstance(dataset, Mixture) or is_torchs(dataset, "Subset", "ConcatDataset"):
        found = next(filter(None, (each(dataset, _documents_in) for each in recognisers)), None)
    return found or recognise(dataset, TensorDict)


def _casts(rows: _core.Source, documents: Any) -> Samples | None:
    """Describes the casts to the dtypes of the documents' samples, or gives None if none is needed."""
    given = documents.columns if isinstance(documents, Samples) else {}
    if all(each.dtype == each.stored for each in given.values()):
        return None
    fields: list[Any] = rows.dense_fields()
    return Samples(
        {
            name: Column(
                "array", stored, given[name].dtype if name in given else stored, tuple(shape), shape[0]
            )
            for name, stored, shape in fields
        }
    )


def warn_if_unpacked(dataset: Any, collate: Any) -> None:
    """Warns if `collate` would hide from a model where the documents of packed rows begin."""
    if not isinstance(dataset, Packed):
        for part in parts_of(dataset):
            warn_if_unpacked(part, collate)
        return
    keys = [field[0] for field in dataset._open()[1].dense_fields() if field is not None]
    if cause := next(filter(None, (fault(collate, keys) for fault in packing_faults)), None):
        warn_user(
            f"Packed: {cause}, so the documents of a row attend to each other; give the model only "
            "input_ids, position_ids, and labels that are -100 where position_ids == 0"
        )


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    if not isinstance(dataset, Packed):
        return None
    if cause := overriding(dataset, Packed):
        return cause
    found = dataset._open()[0]
    if found.structure is not TensorDict:
        return found
    # Each loader has its own class for a plain TensorDict, which `recognise` reveals.
    plain = recognise(TensorDict({}, [0]))
    return found if isinstance(plain, str) else found._replace(structure=plain.structure)


recognisers.append(_recognise)
