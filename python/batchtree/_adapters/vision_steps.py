"""Walks a transform of torchvision's, timm's or ours, and translates each of its steps by the table."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from batchtree import _core
from batchtree._adapters.originals import Lacking, check_unpatched, is_original
from batchtree._adapters.vision_table import TABLE, Library, Picture, Step
from batchtree._transforms.composing import Compose, RandomApply, RandomChoice
from batchtree._transforms.steps import Transform

# The first match is taken, so a subpackage comes before its parent. Of torch's own modules, only the
# containers and Identity matter.
_PACKAGES: dict[str, Library] = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "torch.nn.modules.": "v1",
    "timm.data.transforms": "timm",
    "batchtree.transforms": "batchtree",
}
_METHODS = ("__call__", "forward", "transform", "make_params", "get_params")
_MOST_DEPTH = 64


def from_torchvision(transform: Any) -> Compose:
    """Our ops for a transform of torchvision's (v1 or v2) or timm's. It raises if we lack one of its steps.

    They take channels-first images. If the transform has a step such as `ToTensor`, they give for uint8 what
    it gives for a PIL image, and otherwise what it gives for a tensor.

    >>> from torchvision import transforms as theirs
    >>> from_torchvision(theirs.Compose([theirs.CenterCrop(8), theirs.ToTensor()]))
    Compose(transforms=(CenterCrop(size=(8, 8)), ToTensor()))
    """
    try:
        ops, picture = translate(transform, Picture("pil", None))
        if picture.form != "pil":
            return Compose(ops)
        cause = None
    except Lacking as lacking:
        cause = lacking
    try:
        return Compose(translate(transform, Picture("tensor", None))[0])
    except Lacking as lacking:
        raise _core.ArgumentError(f"from_torchvision: {cause or lacking}") from None


def translate(transform: Any, picture: Picture, depth: int = 0) -> tuple[list[Transform], Picture]:
    """Gives the ops that do to `picture` what `transform` does, and the resulting picture.

    It may raise `Lacking`.
    """
    library, name = _library_of(transform), type(transform).__name__
    if depth > _MOST_DEPTH:
        raise Lacking(f"steps are nested more than {_MOST_DEPTH} deep")
    arguments = _arguments(transform, library)
    if name in ("Compose", "Sequential"):
        return _in_turn(transform if name == "Sequential" else transform.transforms, picture, depth)
    try:
        if name in ("RandomApply", "RandomChoice"):
            return _chosen(transform, arguments, picture, depth)
        if name not in TABLE:
            raise Lacking(f"there is no op for {name}")
        if TABLE[name] is TABLE["ToTensor"]:
            arguments["default_dtype"] = sys.modules["torch"].get_default_dtype()
        step = Step(name, library, arguments, picture)
        return TABLE[name](step), step.picture
    except (TypeError, ValueError, KeyError, _core.Error) as error:
        raise Lacking(f"{name} has an argument that we lack ({error})") from None


def _library_of(step: Any) -> Library:
    cls = type(step)
    library = next((name for prefix, name in _PACKAGES.items() if cls.__module__.startswith(prefix)), None)
    if library is None or not is_original(cls):
        raise Lacking(f"there is no op for {getattr(step, '__name__', f'{cls.__module__}.{cls.__name__}')}")
    check_unpatched(cls, _METHODS, ("torch", "torchvision", "timm", "batchtree"))
    if getattr(step, "_forward_hooks", None) or getattr(step, "_forward_pre_hooks", None):
        raise Lacking(f"{cls.__name__} has hooks")
    return library


@functools.cache
def _module_attributes() -> frozenset[str]:
    return frozenset(vars(sys.modules["torch"].nn.Module()))


def _arguments(step: Any, library: Library) -> dict[str, Any]:
    """Takes all the step's attributes, so that the op refuses any that a script or a release has added."""
    if library == "batchtree":
        arguments = {name: getattr(step, name) for name in step._argument_names}
    else:
        arguments = {name: value for name, value in vars(step).items() if name not in _module_attributes()}
    # Nothing else holds the image that a step would write to.
    arguments.pop("inplace", None)
    # v2 works some arguments out once, and later goes by the results.
    if (fills := arguments.pop("_fill", None)) is not None:
        if set(fills) != {"others"}:
            raise Lacking(f"{type(step).__name__} has a fill for each class of input")
        arguments["fill"] = fills["others"]
    if (logarithms := arguments.pop("_log_ratio", None)) is not None:
        ratio = [math.exp(logarithm) for logarithm in logarithms.tolist()]
        if not all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(ratio, arguments["ratio"], strict=False)):
            arguments["ratio"] = ratio
    policies = arguments.pop("_policies", arguments.pop("policies", None))
    if policies is not None and policies != step._get_policies(step.policy):
        raise Lacking(f"{type(step).__name__} has policies of its own")
    return arguments


def _in_turn(steps: Any, picture: Picture, depth: int) -> tuple[list[Transform], Picture]:
    ops = []
    for step in steps:
        more, picture = translate(step, picture, depth + 1)
        ops += more
    return ops, picture


def _chosen(
    step: Any, arguments: dict[str, Any], picture: Picture, depth: int
) -> tuple[list[Transform], Picture]:
    name = type(step).__name__
    arguments.pop("transforms", None)
    if name == "RandomApply":
        ops, after = _in_turn(step.transforms, picture, depth)
        ends = {picture, after}
        made: list[Transform] = [RandomApply(ops, **arguments)] if ops else []
    else:
        branches = [translate(branch, picture, depth + 1) for branch in step.transforms]
        ends = {after for _, after in branches}
        made = [RandomChoice([Compose(ops) for ops, _ in branches], **arguments)]
    if len(ends) != 1:
        raise Lacking(f"the kind of image after {name} depends on its draw")
    return made, ends.pop()
