"""Trains a small network on Fashion-MNIST. The loader crops, flips and normalises in one pass."""

import sys

import torch
from torch import nn

from batchtree import transforms as T
from batchtree.torch import DataLoader, datasets

folder = sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"
torch.manual_seed(0)

normalize = T.Normalize(72.9, 90.0)
steps = [T.RandomCrop(28, padding=1), T.RandomHorizontalFlip(), normalize]
train = DataLoader(datasets.mnist(folder), batch_size=256, shuffle=True, transforms={"image": steps})

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(4):
    for batch in train:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(batch["image"]), batch["label"]))
        optimizer.step()

test = datasets.mnist(folder, train=False)
correct = model(normalize(test["image"])).argmax(1) == test["label"]
print(f"test accuracy: {correct.float().mean():.2f}")
