"""`batchtree.datasets`, giving torch tensors."""

from __future__ import annotations

import os

import batchtree
from batchtree._base.publishing import publish
from batchtree.torch._dicts import TensorDict

__all__ = ["cifar10", "cifar100", "image_folder", "mnist"]


def cifar10(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "torch") -> TensorDict:
    """CIFAR-10's binary version, from `folder` or from the folder that its archive makes there."""
    return TensorDict(batchtree.datasets.cifar10(folder, train), framework=framework)


def cifar100(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "torch") -> TensorDict:
    """CIFAR-100's binary version, with `label` and `coarse_label`."""
    return TensorDict(batchtree.datasets.cifar100(folder, train), framework=framework)


def image_folder(
    root: str | os.PathLike[str], *, allow_empty: bool = False, framework: str = "torch"
) -> TensorDict:
    """The images below each folder in `root`, with the classes and the order of torchvision."""
    folder: TensorDict = batchtree.datasets._image_folder(TensorDict, root, allow_empty, framework)
    return folder


def mnist(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "torch") -> TensorDict:
    """MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not."""
    return TensorDict(batchtree.datasets.mnist(folder, train), framework=framework)


publish(__name__)
