"""Draws tables of docs/performance.md as bars, so that each figure is written in one place."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from drawing import BLUE, GREEN, GREY, Drawing

PAGE = (Path(__file__).parents[1] / "performance.md").read_text()
LEFT, WIDTH, BAR = 330, 330, 20
PROGRAMS = {
    "mnist": "Fashion-MNIST from torchvision",
    "cifar": "CIFAR-10, cropped and flipped",
    "imagenet": "A folder of JPEGs",
    "imagenet_modern": "JPEGs with RandAugment",
    "hub_table": "A Hugging Face table",
    "hub_text": "Hugging Face tokens, padded",
    "own_class": "A dataset written in Python",
    "tensors": "torch's TensorDataset",
}


def table(*header: str) -> list[list[str]]:
    """The rows of the table whose header begins with these cells."""
    lines = PAGE[PAGE.index(f"| {' | '.join(header)} |") :].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in lines]


def median(cell: str) -> str:
    """The figure without the range that follows it."""
    return cell.split()[0].strip("*")


def number(cell: str) -> float:
    return float(re.split(r"[^\d.]", cell.replace(",", ""))[0])


def bars(name: str, title: str, rows: list[tuple[str, str, str]], scale: Callable[[float], float]) -> None:
    """Each row is a label, a figure as the table has it, and a colour."""
    drawing = Drawing(LEFT + WIDTH + 70, 50 + (BAR + 6) * len(rows))
    drawing.text(14, 20, title, weight="bold")
    longest = max(scale(number(figure)) for _, figure, _ in rows)
    for place, (label, figure, colour) in enumerate(rows):
        y, length = 42 + (BAR + 6) * place, max(1, WIDTH * scale(number(figure)) / longest)
        drawing.text(LEFT - 8, y + BAR / 2, label, "end")
        drawing.box(LEFT, y, length, BAR, colour)
        drawing.text(LEFT + length + 6, y + BAR / 2, figure)
    drawing.save(name)


def main() -> None:
    programs = [(PROGRAMS[row[0]], median(row[-1]), BLUE) for row in table("Program", "Its data")]
    programs.sort(key=lambda row: -number(row[1]))
    bars("programs", "Speed over torch's DataLoader, with one import changed (log scale)", programs, math.log)

    photos = [
        (row[0].replace("`", ""), row[1], BLUE if "batchtree" in row[0] else GREY)
        for row in table("Contender", "Rate")
    ]
    bars(
        "photos", "Photographs decoded, cropped and normalised in a second, on two cores", photos[:-1], float
    )

    sizes = [
        (f"{row[0]}, batches of {size}", median(cell), GREEN if place % 2 else BLUE)
        for place, row in enumerate(table("Workload", "Batch of 1"))
        for size, cell in zip(("1", "8", "64", "512", "8,192"), row[1:-1], strict=True)
    ]
    bars("batch-sizes", "Speed over the best hand-written loop", sizes, float)

    dicts = [(row[0], median(row[4]), GREEN) for row in table("Operation", "Alone")]
    bars("dicts", "Speed over tensordict, with every tensor of the result read (log scale)", dicts, math.log)


if __name__ == "__main__":
    main()
