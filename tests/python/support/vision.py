"""torchvision's datasets over small files of their own formats."""

import pickle
import struct
from unittest import mock

import numpy as np
import torch
from scipy.io import savemat
from torch.utils import data as torch_data
from torchvision import datasets, transforms

import batchtree.torch as btt
from support.images import photograph

ROWS = 12


def pictures(side):
    return np.stack([np.array(photograph(side, side, 100 + 9 * row, 20 * row)) for row in range(ROWS)])


def labels():
    return np.arange(ROWS) * 7 % 10


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    code = {np.dtype("u1"): 8, np.dtype(">i4"): 12}[array.dtype]
    path.write_bytes(struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes())


def mnist(root, transform, cls=datasets.MNIST):
    for part in ("train", "t10k"):
        write_idx(root / cls.__name__ / "raw" / f"{part}-images-idx3-ubyte", pictures(28)[..., 0].copy())
        write_idx(root / cls.__name__ / "raw" / f"{part}-labels-idx1-ubyte", labels().astype("u1"))
    return cls(root, transform=transform)


def emnist(root, transform):
    write_idx(root / "EMNIST/raw/emnist-digits-train-images-idx3-ubyte", pictures(28)[..., 0].copy())
    write_idx(root / "EMNIST/raw/emnist-digits-train-labels-idx1-ubyte", labels().astype("u1"))
    return datasets.EMNIST(root, "digits", transform=transform)


def qmnist(root, transform, compat=True):
    write_idx(root / "QMNIST/raw/qmnist-train-images-idx3-ubyte", pictures(28)[..., 0].copy())
    write_idx(root / "QMNIST/raw/qmnist-train-labels-idx2-int", (labels()[:, None] + range(8)).astype(">i4"))
    return datasets.QMNIST(root, compat=compat, transform=transform)


def cifar(root, transform, cls=datasets.CIFAR10):
    folder = root / cls.base_folder
    folder.mkdir(exist_ok=True)
    rows = {"data": pictures(32).transpose(0, 3, 1, 2).reshape(ROWS, -1), "labels": labels().tolist()}
    (folder / cls.test_list[0][0]).write_bytes(pickle.dumps(rows))
    (folder / cls.meta["filename"]).write_bytes(pickle.dumps({cls.meta["key"]: list("abcdefghij")}))
    # These are not the published files, whose checksums it knows.
    with mock.patch("torchvision.datasets.cifar.check_integrity", return_value=True):
        return cls(root, train=False, transform=transform)


def svhn(root, transform):
    savemat(root / "train_32x32.mat", {"X": pictures(32).transpose(1, 2, 3, 0), "y": labels()[:, None] + 1})
    with mock.patch("torchvision.datasets.svhn.check_integrity", return_value=True):
        return datasets.SVHN(root, transform=transform)


def write_photos(root):
    for row in range(ROWS):
        picture = photograph(40 + 3 * row, 80 - 2 * row, 100 + 9 * row, 20 * row)
        path = root / f"n{row % 3}" / f"{row}.{('jpg', 'JPEG', 'png', 'jpg')[row % 4]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        (picture.convert("L") if row % 5 == 4 else picture).save(path)
    return root


def image_folder(root, transform):
    return datasets.ImageFolder(write_photos(root / "photos"), transform)


def imagenet(root, transform):
    write_photos(root / "train")
    torch.save(({f"n{i}": (f"class {i}",) for i in range(3)}, []), root / "meta.bin")
    return datasets.ImageNet(root, transform=transform)


DATASETS = {
    "MNIST": mnist,
    "FashionMNIST": lambda root, transform: mnist(root, transform, datasets.FashionMNIST),
    "KMNIST": lambda root, transform: mnist(root, transform, datasets.KMNIST),
    "EMNIST": emnist,
    "QMNIST": qmnist,
    "QMNIST with all its labels": lambda root, transform: qmnist(root, transform, compat=False),
    "CIFAR10": cifar,
    "CIFAR100": lambda root, transform: cifar(root, transform, datasets.CIFAR100),
    "SVHN": svhn,
    "ImageFolder": image_folder,
    "ImageNet": imagenet,
}


def stored_loader(make, rows=None, **options):
    def loader(root):
        dataset = make(root, transforms.Compose([transforms.CenterCrop(20), transforms.PILToTensor()]))
        return btt.DataLoader(dataset if rows is None else torch_data.Subset(dataset, rows), 4, **options)

    return loader


# fixtures/vision-states-1.json holds states of these datasets.
STORED_LOADERS = {
    "sequential": stored_loader(mnist),
    "shuffled": stored_loader(cifar, shuffle=True, seed=1),
    "blocks": stored_loader(mnist, shuffle="blocks", seed=1),
    "subset of a folder": stored_loader(image_folder, [9, 1, 4, 7, 0, 3, 2, 11, 6], shuffle=True, seed=2),
}


def summary(loader):
    return [[images.sum((1, 2, 3)).tolist(), targets.tolist()] for images, targets in loader]


def assert_same_batches(ours, theirs, atol=1e-6):
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 0
    for mine, expected in zip(ours, theirs, strict=True):
        assert type(mine) is type(expected)
        assert list(map(type, mine)) == list(map(type, expected))
        for field, wanted in zip(mine, expected, strict=True):
            torch.testing.assert_close(field, wanted, rtol=0, atol=atol)
