"""Draws the manual's diagrams into docs/pictures. The values in them come from running the library."""

import numpy as np
from drawing import BLUE, CELL, GREEN, GREY, ORANGE, PURPLE, Drawing

import batchtree as bt


def way_of_a_batch() -> None:
    drawing = Drawing(740, 190)
    drawing.box(10, 10, 340, 170, GREY)
    drawing.text(180, 28, "On C++ threads, ahead of the loop", "middle")
    drawing.box(380, 10, 350, 170, GREY)
    drawing.text(555, 28, "On the iterating thread", "middle")
    drawing.box(20, 50, 135, 115, BLUE, "Order", "picks rows from", "the seed, epoch", "and position")
    drawing.box(
        180,
        50,
        160,
        115,
        GREEN,
        "Fused kernel",
        "gathers each field,",
        "and crops, flips and",
        "normalises it",
    )
    drawing.box(
        390,
        50,
        170,
        115,
        ORANGE,
        "Your functions",
        "callable steps and",
        "batch_transform,",
        "if there are any",
    )
    drawing.box(585, 50, 135, 115, PURPLE, "Your loop", "gets the batches", "in order, with", "no copy")
    for start, end in [(155, 180), (340, 390), (560, 585)]:
        drawing.arrow(start, 107, end)
    drawing.save("batch")


def nested_dict() -> None:
    arrays = {
        "obs": np.zeros((4, 128, 17)),
        "action": np.zeros((4, 128, 6)),
        "next": {"reward": np.zeros((4, 128))},
    }
    td = bt.TensorDict(arrays, [4, 128])
    drawing = Drawing(740, 200)
    for column, (name, each) in enumerate([("td", td), ("td[0]", td[0]), ("td.reshape(-1)", td.reshape(-1))]):
        x, rank = 130 + 210 * column, len(each.batch_size)
        drawing.text(x, 22, name, weight="bold")
        drawing.text(x, 44, f"batch size {list(each.batch_size)}")
        for row, key in enumerate(each.keys(True, True)):
            shape = each[key].shape
            drawing.cells(x, 64 + 44 * row, shape, [BLUE] * rank + [GREY] * (len(shape) - rank))
    for row, key in enumerate(td.keys(True, True)):
        drawing.text(14, 78 + 44 * row, key if isinstance(key, str) else " \N{RIGHTWARDS ARROW} ".join(key))
    drawing.save("dict")


def ragged_rows() -> None:
    rows, colours = bt.Ragged([[7, 8, 9], [4], [5, 6]]), [BLUE, GREEN, ORANGE]
    (batch,) = bt.DataLoader({"x": rows}, 3, transforms={"x": bt.transforms.PadSequence(mask="mask")})
    drawing = Drawing(700, 140)
    drawing.text(80, 20, "Ragged", weight="bold")
    drawing.text(14, 54, "values")
    drawing.cells(80, 40, rows.values, np.repeat(colours, rows.lengths))
    drawing.text(14, 104, "offsets")
    drawing.cells(80, 90, rows.offsets, [GREY] * 4)
    drawing.text(365, 64, "PadSequence", "middle")
    drawing.arrow(320, 82, 410)
    for x, heading, key in [(430, "batch", "x"), (570, "mask", "mask")]:
        drawing.text(x, 20, heading, weight="bold")
        for row, colour in enumerate(colours):
            fills = np.where(batch["mask"][row], colour, "white")
            drawing.cells(x, 40 + 28 * row, batch[key][row].astype(int), fills)
    drawing.save("ragged")


def windows() -> None:
    steps = {"row": np.arange(9), "episode": np.repeat([0, 1], [5, 4])}
    (batch,) = bt.DataLoader(bt.Windows(steps, 3, ends=[5, 9]), 9)
    colours = np.array([BLUE, GREEN])
    drawing = Drawing(450, 250)
    drawing.text(110 + 2.5 * CELL, 20, "episode 0", "middle", "bold")
    drawing.text(110 + 7 * CELL, 20, "episode 1", "middle", "bold")
    drawing.text(14, 50, "rows")
    drawing.cells(110, 36, steps["row"], colours[steps["episode"]])
    for number, (rows, episodes) in enumerate(zip(batch["row"], batch["episode"], strict=True)):
        drawing.text(14, 94 + 32 * number, f"window {number}")
        drawing.cells(110 + rows[0] * CELL, 80 + 32 * number, rows, colours[episodes])
    drawing.save("windows")


def sharding_and_resuming() -> None:
    def loader(rank: int, ranks: int) -> bt.DataLoader:
        return bt.DataLoader(np.arange(12), 2, shuffle=True, seed=0, shard=(rank, ranks))

    before, after = [loader(rank, 2) for rank in range(2)], [loader(rank, 4) for rank in range(4)]
    batches = [next(iter(each)) for each in before]
    for each in after:
        each.load_state_dict(before[0].state_dict())
        batches.append(next(iter(each)))
    drawing = Drawing(680, 130)
    drawing.text(14, 64, "shuffled rows")
    for number, (rank, rows) in enumerate(zip([0, 1, 0, 1, 2, 3], batches, strict=True)):
        x = 120 + 2 * CELL * number + (110 if number >= 2 else 0)
        drawing.cells(x, 50, rows, [[BLUE, GREEN, ORANGE, PURPLE][rank]] * 2)
        drawing.text(x + CELL, 96, f"rank {rank}", "middle")
    drawing.text(120 + 2 * CELL, 26, "Two ranks", "middle", "bold")
    drawing.text(230 + 8 * CELL, 26, "Resumed on four ranks", "middle", "bold")
    drawing.box(274, 40, 90, 48, GREY, "state", f"position {before[0].state_dict()['position']}")
    drawing.save("sharding")


if __name__ == "__main__":
    for draw in (way_of_a_batch, nested_dict, ragged_rows, windows, sharding_and_resuming):
        draw()
