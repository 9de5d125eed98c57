"""The ops with which torchvision turns a picture into a tensor."""

from __future__ import annotations

from batchtree._transforms.steps import Transform

__all__ = ["PILToTensor", "ToImage", "ToTensor"]


class ToImage(Transform):
    """A PIL image, or a NumPy image with its channels last, as a torch tensor with its channels first.

    In a loader, and after another op, it moves the channels only if the format says that they are last.

    >>> ToImage()(np.zeros((32, 24, 3), np.uint8)).shape
    torch.Size([3, 32, 24])
    """

    def __init__(self) -> None:
        self._define_op("ToImage")


class PILToTensor(Transform):
    """A PIL image as a torch tensor with its channels first. Arrays are treated as in a loader's `ToImage`.

    >>> from PIL import Image
    >>> PILToTensor()(Image.new("L", (2, 1), 7))
    tensor([[[7, 7]]], dtype=torch.uint8)
    """

    def __init__(self) -> None:
        self._define_op("PILToTensor")


class ToTensor(Transform):
    """`ToImage`, and then uint8 as float32 from 0 to 1.

    >>> ToTensor()(np.array([[0, 255]], np.uint8))
    tensor([[[0., 1.]]])
    """

    def __init__(self) -> None:
        self._define_op("ToTensor")
