"""Public names and signatures only ever grow. Run this file as a script to record additions."""

import enum
import importlib
import inspect

from torch.utils import data as torch_data

import batchtree.torch
import support.load_torchvision  # noqa: F401
from support import FIXTURES, PUBLIC_MODULES

SNAPSHOT = FIXTURES / "public-api.txt"
PROTOCOLS = {
    "init",
    "call",
    "getitem",
    "setitem",
    "contains",
    "len",
    "iter",
    "array",
    "dlpack",
    "dlpack_device",
    *("eq", "lt", "neg", "add", "radd", "iadd", "sub", "mul", "truediv"),
}


def signature_of(function):
    if native := getattr(function, "__nb_signature__", None):
        text, _, defaults = native[0]
        text = text[text.index("(") : text.rindex(" -> ")]
        for number, default in reversed(list(enumerate(defaults or ()))):
            text = text.replace(f"\\{number}", repr(default))
        return text
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty) for parameter in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters))


def describe_class(name, cls):
    bases = [
        base.__name__ for base in cls.__mro__[1:] if base.__module__.split(".")[0] in ("builtins", "torch")
    ]
    yield f"{name}: {', '.join(bases)}"
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name}" for member in cls)
    elif not issubclass(cls, Exception):
        ours = {key for base in cls.__mro__ if base.__module__.startswith("batchtree") for key in vars(base)}
        for key in (key for key in ours if hasattr(cls, key)):
            if not key.startswith("_") or (key.startswith("__") and key.strip("_") in PROTOCOLS):
                member = getattr(cls, key)
                yield f"{name}.{key}{signature_of(member) if callable(member) else ''}"


def describe_api():
    lines = []
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if value is getattr(torch_data, key, None):
                continue
            if module is batchtree.torch and value is getattr(batchtree, key):
                lines.append(name)
            elif inspect.isclass(value):
                lines += describe_class(name, value)
            else:
                lines.append(name + (signature_of(value) if callable(value) else ""))
    return sorted(lines)


def test_the_public_api_is_the_recorded_one():
    assert describe_api() == SNAPSHOT.read_text().splitlines()


def test_the_torch_door_has_the_rest_of_torch_utils_data():
    for name in set(torch_data.__all__) - {"DataLoader", "TensorDataset"}:
        assert getattr(batchtree.torch, name) is getattr(torch_data, name)


def test_the_loader_takes_torchs_arguments_in_torchs_order():
    ours, theirs = (
        [
            (parameter.name, parameter.kind, parameter.default)
            for parameter in inspect.signature(cls).parameters.values()
        ]
        for cls in (batchtree.DataLoader, torch_data.DataLoader)
    )
    assert ours[: len(theirs)] == theirs


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe_api()) + "\n")
