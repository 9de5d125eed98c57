"""Lets our dicts pass for those of the tensordict package, and converts between the two.

tensordict and TorchRL check for `TensorDictBase`, and then call its private methods. Every module here but
`conversion` needs tensordict, and so is imported only after it.
"""

from __future__ import annotations

import functools
import sys
import warnings

from batchtree._adapters.tensordict import conversion
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base import records
from batchtree._base.on_import import when_imported
from batchtree._dict import TensorDict
from batchtree._trees import pytrees


def _introduce(dict_type: type[TensorDict]) -> None:
    from batchtree._adapters.tensordict import patches, protocol, tensorclasses

    try:
        wrappers = patches.wrappers()
    except (AttributeError, ImportError) as error:
        message = f"this version of tensordict will not take batchtree's dicts without to_tensordict: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return
    members = protocol.dict_members(dict_type)
    for owner, name, value in (*wrappers, *((dict_type, *member) for member in members.items())):
        setattr(owner, name, value)
    sys.modules["tensordict"].TensorDictBase.register(dict_type)
    conversion.accepted = dict_type
    pytrees.add_framework(functools.partial(tensorclasses.introduce_class, dict_type, members))


def pass_for_theirs(dict_type: type[TensorDict]) -> None:
    """Has tensordict take this class and its tensorclasses for its own, now or as soon as it is imported.

    tensordict remembers what it has found out about a class, so this comes before it can have seen one.
    """
    when_imported("tensordict", functools.partial(_introduce, dict_type))


def _recognise() -> None:
    NonTensorBase._is_non_tensor = True  # type: ignore[attr-defined]
    records.foreign_bases.append(sys.modules["tensordict"].TensorDictBase)


when_imported("tensordict", _recognise)
