"""Every public call is given wrong values for each argument in turn. No error may be another library's."""

import copy
import dataclasses
import enum
import inspect
import pickle
import pydoc
import re
import traceback
import warnings
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import batchtree as bt
from batchtree import transforms as T
from batchtree._base.wrong_calls import native_signature


@dataclasses.dataclass
class Rays(bt.TensorDataclass):
    x: np.ndarray


class Step(bt.TensorClass):
    x: np.ndarray


def a_dict():
    return bt.TensorDict({"x": np.ones((2, 2, 3), "f4"), "n": {"y": np.ones((2, 2), "i8")}}, [2, 2])


def an_image():
    return np.ones((3, 4, 4), "u1")


def shards():
    with bt.DatasetWriter("shards") as writer:
        writer.append({"x": np.ones(2)})
    return "shards"


def a_buffer():
    buffer = bt.ReplayBuffer(4, alpha=1)
    buffer.add({"x": np.ones(2), "done": False})
    return buffer


def a_table_file():
    with pa.ipc.new_file("table.arrow", a_table().schema) as file:
        file.write(a_table())
    return "table.arrow"


def a_table():
    return pa.table({"x": [1, 2]})


def wrong_values():
    uneven = [[1], [2, 3]]
    numbers = [1.5, -7, 1 << 70, 1j, np.ones((5, 7)), np.array(["a", "b"]), np.array([None, 1])]
    return [None, object(), "text", b"\x02", uneven, ["a", None], [], {"x": uneven}, {1: 2}, *numbers]


# What makes a good value for a required argument, by its name. The rest get 1.
GOOD = {
    name: make
    for names, make in {
        "other other1 other2 end tensordict input_dict input_dict_or_td source x data": a_dict,
        "dataset lengths weights values offsets": lambda: np.arange(4),
        "key old_key": lambda: "x",
        "new_key path prefix folder root": lambda: "made.npz",
        "shape size sizes dims order repeats pad_size unflattened_size coordinates": lambda: [2, 2],
        "dim dim0 index indices idx axis0 start": lambda: 0,
        "item": lambda: np.ones((2, 2)),
        "mask condition": lambda: np.ones((2, 2), bool),
        "tensors": lambda: [a_dict(), a_dict()],
        "fn f lambd": lambda: lambda *leaves: leaves[-1],
        "dtype dst_type target": lambda: "int8",
        "format": lambda: "nc",
        "device": lambda: "cpu",
        "sample": an_image,
        "batch": lambda: an_image()[None],
        "rows": lambda: [[1], [2, 3]],
        "table": a_table,
        "list_of_tensordicts input": lambda: [a_dict(), a_dict()],
        "actual expected": a_dict,
        "out_key": lambda: "joined",
        "mapping": lambda: {"x": "z"},
        "state_dict": lambda: a_dict().state_dict(),
        "obj pytree named_tuple": lambda: a_dict().to_namedtuple(),
        "struct_array": lambda: a_dict().to_struct_array(),
        "fields": dict,
        "transforms keys": list,
    }.items()
    for name in names.split()
}
# Good values that those names do not give.
GOOD_FOR = {
    "load": {"path": a_table_file},
    "open_dataset": {"source": a_table_file},
    "ChunkedDataset": {"source": a_table_file},
    "ShardedDataset": {"folder": shards},
    "Tensor.from_bytes": {"data": lambda: b"four"},
    "from_dataclass": {"obj": lambda: Rays(np.ones((2, 3)))},
    "TensorDict.from_dataclass": {"dataclass": lambda: Rays(np.ones((2, 3)))},
    "TensorDict.cat_tensors": {"keys": lambda: "x"},
    "TensorDict.stack_tensors": {"keys": lambda: "x"},
    "TensorDict.gather": {"index": lambda: np.zeros((1, 2), int)},
    "TensorDict.repeat_interleave": {"repeats": lambda: 2, "dim": lambda: 0},
    "Ragged.from_offsets": {"offsets": lambda: [0, 4]},
    "DatasetWriter.append": {"batch": a_dict},
    "Windows": {"length": lambda: 2},
    "Packed": {"data": lambda: [[1], [2, 3]]},
    "Mixture": {"datasets": lambda: [np.arange(2)] * 4},
    "ByLength": {"batch_size": lambda: 2},
    "RandomChoice": {"transforms": lambda: [T.Identity()]},
    "Clip": {"max": lambda: 9},
    "MixUp": {"num_classes": lambda: 2},
    "CutMix": {"num_classes": lambda: 2},
}
INSTANCES = {
    bt.Tensor: lambda: bt.Tensor(np.ones((2, 2), "f4")),
    bt.TensorDict: a_dict,
    bt.TensorDataclass: lambda: Rays(np.ones((2, 2, 3))),
    bt.TensorClass: lambda: Step(x=np.ones((2, 2)), batch_size=[2, 2]),
    bt.ReplayBuffer: a_buffer,
    bt.TensorDataset: lambda: bt.TensorDataset(np.ones(4)),
    bt.NonTensorStack: lambda: bt.NonTensorStack("a", "b"),
}
PROTOCOLS = [
    "__call__",
    "__getitem__",
    "__setitem__",
    "__contains__",
    "__add__",
    "__iadd__",
    "__eq__",
    "__lt__",
]
PROTOCOLS += ["__dlpack__"]

PUBLIC = {
    name: value
    for module in (bt, bt.datasets, bt.samplers, T)
    for name, value in ((name, getattr(module, name)) for name in module.__all__)
    if callable(value) and name != "TensorDictBase"
    if not (inspect.isclass(value) and issubclass(value, Exception))
    # Python looks up the members of its own enums.
    if value not in (T.InterpolationMode, T.AutoAugmentPolicy)
}


def parameters_of(function):
    native = getattr(function.__init__ if inspect.isclass(function) else function, "__nb_signature__", None)
    if inspect.isclass(function) and issubclass(function, enum.Enum):
        return inspect.signature(lambda value, /: None).parameters.values()
    if native is None:
        return inspect.signature(function).parameters.values()
    signature = native_signature(function.__init__ if inspect.isclass(function) else function)
    return [each for each in signature.parameters.values() if each.name != "self"]


def call(label, function, changed=None, value=None, parameters=None):
    """With good values, but for the parameter `changed`."""
    own = GOOD_FOR.get(label, {})
    arguments, keywords, is_in_order = [], {}, True
    for each in parameters or parameters_of(function):
        is_required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if not (is_required or each.name == changed or each.name in own):
            is_in_order = False
            continue
        given = value if each.name == changed else own.get(each.name, GOOD.get(each.name, lambda: 1))()
        if each.kind == each.VAR_POSITIONAL or (is_in_order and each.kind < each.VAR_POSITIONAL):
            arguments.append(given)
        else:
            keywords[each.name] = given
    return function(*arguments, **keywords)


def calls_of(name, value):
    """A label, and what gives the function afresh, for `value` and for each of its methods and setters."""
    yield name, lambda: value
    if not inspect.isclass(value) or issubclass(value, enum.Enum):
        return
    make = INSTANCES.get(value, lambda: call(name, value))
    for key in dir(value):
        member = inspect.getattr_static(value, key, None)
        if key.startswith("_") and (key not in PROTOCOLS or isinstance(member, type(object.__eq__))):
            continue
        # A tensorclass passes these on to its dict.
        if "_forwarded" in getattr(member, "__qualname__", ""):
            continue
        if isinstance(member, property) and member.fset is not None:
            yield f"{name}.{key}", lambda key=key: lambda value: setattr(make(), key, value)
        elif callable(getattr(value, key, None)):
            yield f"{name}.{key}", lambda key=key: getattr(make(), key)


# Python's own words for a wrong type, which name what came.
PYTHONS_OWN = re.compile(
    r"object (is not|cannot be interpreted|does not support|has no attribute)|has no len|unhashable"
    r"|not supported between|unsupported operand|unexpected keyword|required keyword|positional arg"
    r"|, not '?[\w.]+'?$|to unpack|cannot unpack|multiple values|could not convert string|dictionary update"
)


def is_foreign(error):
    if re.search(r"incompatible function arg|bad_cast|nanobind|Invoked with|std::", str(error)):
        return True
    if isinstance(error, bt.Error | OSError):
        return False
    if type(error).__module__.partition(".")[0] in ("numpy", "pyarrow"):
        return True
    place = traceback.extract_tb(error.__traceback__)[-1]
    folders = Path(place.filename).parts
    if "numpy" in folders or "pyarrow" in folders:
        return True
    # NumPy's native code leaves no frame, so an error of unknown origin counts as one of its.
    is_deliberate = place.line.startswith("raise") or isinstance(error, BufferError)
    return not (is_deliberate or PYTHONS_OWN.search(str(error)))


@pytest.mark.parametrize("name", PUBLIC)
def test_no_error_is_another_librarys(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults = []
    for label, get in calls_of(name, PUBLIC[name]):
        parameters = parameters_of(get())
        # A process group goes to torch.distributed as it is.
        for parameter in (each for each in parameters if each.name != "group"):
            for value in wrong_values():
                try:
                    with warnings.catch_warnings(action="ignore"):
                        call(label, get(), parameter.name, value, parameters)
                except Exception as error:
                    if is_foreign(error):
                        faults.append(f"{label}({parameter.name}={value!r:.20}): {error!r:.130}")
    assert not faults, "\n".join(faults)


def test_the_sweep_knows_an_error_of_numpys_or_arrows():
    for work in (lambda: np.array([[1], [2, 3]]), lambda: np.stack([]), lambda: pa.array([1, "a"])):
        with pytest.raises((ValueError, TypeError)) as caught:
            work()
        assert is_foreign(caught.value)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: a_dict().unsqueeze("0"), "unsqueeze: expected an integer for dim but got '0'"),
        (lambda: a_dict().chunk(), "chunk: missing a required argument: 'chunks'; it takes chunks, dim"),
        (lambda: bt.zeros(2).sum(keep=True), "sum: got an unexpected keyword argument 'keep'; it takes dim"),
        (lambda: bt.zeros(2).sum(keepdim="no"), "expected True or False for keepdim but got 'no'"),
        (lambda: setattr(a_dict(), "is_locked", "no"), "expected True or False but got 'no'"),
        (
            lambda: bt.DataLoader(np.ones(4), np.ones(4)),
            "DataLoader: expected an integer or None for batch_size",
        ),
        (lambda: a_dict().narrow(0, "0", 1), "narrow: expected an integer for start but got '0'"),
        (lambda: bt.stack(3), "stack: expected an iterable for tensors but got 3"),
        (lambda: bt.Tensor([[1], [2, 3]]), "lists of equal length"),
        (lambda: bt.from_table(pd.DataFrame({"a": [1, "b"]})), 'column "a": expected values of one type'),
    ],
)
def test_an_error_says_what_was_expected_and_what_came(work, message):
    with pytest.raises(bt.Error, match=re.escape(message)):
        work()


def test_an_error_in_the_users_own_code_is_left_alone():
    def refuse(_leaf):
        return np.stack([])

    with pytest.raises(ValueError, match="need at least one array"):
        a_dict().named_apply(lambda _key, leaf: refuse(leaf))


@pytest.mark.parametrize("function", [bt.stack, bt.TensorDict.stack, bt.TensorDict.narrow])
def test_a_public_function_still_acts_as_a_function(function):
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    assert "dim" in inspect.signature(function).parameters
    assert f"def {function.__name__}(" in inspect.getsource(function)
    assert f"{function.__name__}(" in pydoc.plain(pydoc.render_doc(function))
    assert weakref.ref(function)() is function
