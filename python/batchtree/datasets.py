"""Well-known datasets and layouts, read from files that are already on disk."""

from __future__ import annotations

import os
from typing import Any

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._base.publishing import publish
from batchtree._dict import TensorDict

__all__ = ["cifar10", "cifar100", "image_folder", "mnist"]


def cifar10(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "numpy") -> TensorDict:
    """CIFAR-10's binary version, from `folder` or from the folder that its archive makes there.

    The result has `image` (uint8, N x 3 x 32 x 32) and `label` (int64).

    >>> Path("test_batch.bin").write_bytes(bytes([7]) + bytes(3 * 32 * 32))
    3073
    >>> cifar10(".", train=False)["label"]
    array([7])
    """
    return TensorDict(_core.cifar10(expanded(folder, "cifar10"), bool(train)), framework=framework)


def cifar100(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "numpy") -> TensorDict:
    """Reads CIFAR-100 as `cifar10` reads CIFAR-10.

    `label` is one of the 100 classes, and `coarse_label` one of their 20 groups.

    >>> Path("test.bin").write_bytes(bytes([4, 72]) + bytes(3 * 32 * 32))
    3074
    >>> cifar100(".", train=False).exclude("image").to_dict()
    {'label': array([72]), 'coarse_label': array([4])}
    """
    return TensorDict(_core.cifar100(expanded(folder, "cifar100"), bool(train)), framework=framework)


def image_folder(
    root: str | os.PathLike[str], *, allow_empty: bool = False, framework: str = "numpy"
) -> TensorDict:
    """The images below each folder in `root`, with the classes and the order of torchvision.

    The result has `image`, a `Ragged` whose rows are read as bytes when they are needed, and `label` (int64).
    Its attributes `classes` and `class_to_idx` name the labels. Hidden files and folders are left out.

    >>> from PIL import Image
    >>> for name in ("dog", "cat"):
    ...     Path(name).mkdir()
    ...     Image.new("RGB", (6, 4)).save(f"{name}/1.png")
    >>> photos = image_folder(".")
    >>> photos.classes, photos["label"]
    (['cat', 'dog'], array([0, 1]))
    """
    folder: TensorDict = _image_folder(TensorDict, root, allow_empty, framework)
    return folder


def _image_folder(
    cls: type[TensorDict], root: str | os.PathLike[str], allow_empty: bool, framework: str
) -> Any:
    rows, names = _core.image_folder(expanded(root, "image_folder"), bool(allow_empty))
    folder = cls(rows, framework=framework)
    classes = [os.fsdecode(name) for name in names]
    vars(folder).update(classes=classes, class_to_idx={name: label for label, name in enumerate(classes)})
    return folder


def mnist(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "numpy") -> TensorDict:
    """MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not.

    The result has `image` (uint8, N x 1 x 28 x 28) and `label` (int64).

    >>> mnist("/usr/share/datasets/fashion-mnist", train=False)["image"].shape
    (10000, 1, 28, 28)
    """
    return TensorDict(_core.mnist(expanded(folder, "mnist"), bool(train)), framework=framework)


publish(__name__)
