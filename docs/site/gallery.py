"""Applies each image op to a photograph, and draws the results as docs/pictures/gallery.jpg."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_image

import batchtree as bt
from batchtree import transforms as T

SIDE, GAP, CAPTION, DRAWS = 96, 4, 24, 4
COLUMNS = 2
# Each is evaluated, so that a caption is the very code that made its pictures.
CALLS = """Identity()
Resize(48)
CenterCrop(64)
Pad(16, padding_mode="reflect")
RandomCrop(64)
RandomResizedCrop(96)
RandomHorizontalFlip()
RandomVerticalFlip()
RandomRotation(45)
RandomAffine(15, translate=(0.2, 0.2), shear=20)
ColorJitter(0.5, 0.5, 0.5, 0.2)
Grayscale(3)
RandomGrayscale(p=0.5)
RandomInvert()
RandomSolarize(128)
RandomPosterize(2)
RandomAutocontrast()
RandomEqualize()
RandomAdjustSharpness(5)
GaussianBlur(9, sigma=(0.5, 4))
GaussianNoise(sigma=0.2)
RandomErasing(p=1)
RandAugment()
TrivialAugmentWide()
AutoAugment()
Clip(64, 192)
MixUp(num_classes=2)
CutMix(num_classes=2)""".splitlines()


def photograph(name: str) -> Any:
    return T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE)])(load_sample_image(name).transpose(2, 0, 1))


def results(op: Any, first: Any, second: Any) -> list[Any]:
    if isinstance(op, T.MixUp | T.CutMix):
        pair = bt.TensorDataset(np.stack([first, second]).astype("f4"), np.arange(2))
        loader = bt.DataLoader(pair, 2, batch_transform=op, seed=0)
        return [next(iter(loader))[0][0].astype("u1") for _ in range(DRAWS)]
    for seed in range(20):
        rows = op.batched(np.stack([first] * DRAWS), seed=seed)
        if (rows != rows[0]).any():
            return list(rows)
    return [rows[0]]


def main() -> None:
    photographs = photograph("china.jpg"), photograph("flower.jpg")
    width, height = DRAWS * (SIDE + GAP) + 4 * GAP, SIDE + CAPTION + 2 * GAP
    sheet = Image.new("RGB", (COLUMNS * width, -(-len(CALLS) // COLUMNS) * height + GAP), "white")
    for number, call in enumerate(CALLS):
        x, y = number % COLUMNS * width + 2 * GAP, number // COLUMNS * height + GAP
        ImageDraw.Draw(sheet).text((x, y + 2), call, "black", ImageFont.load_default(15))
        for draw, pixels in enumerate(results(eval(call, vars(T)), *photographs)):
            picture = Image.fromarray(pixels.transpose(1, 2, 0))
            picture.thumbnail((SIDE, SIDE))
            sheet.paste(picture, (x + draw * (SIDE + GAP), y + CAPTION))
    sheet.save(Path(__file__).parents[1] / "pictures" / "gallery.jpg", quality=85)


if __name__ == "__main__":
    main()
