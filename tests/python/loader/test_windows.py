"""What is particular to rows that are windows."""

import numpy as np
import pytest

import batchtree as bt
from batchtree import transforms as T

FRAMES = np.random.default_rng(0).integers(0, 256, (8, 5, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("stored", "wanted"), [("nhwc", "nchw"), ("nchw", "nhwc"), ("nwc", "ncw"), ("ncw", "nwc")]
)
@pytest.mark.parametrize("told_by", ["field", "op", "both", "op in Python"])
def test_to_format_reorders_each_frame(stored, wanted, told_by):
    frames = FRAMES if len(stored) == 4 else FRAMES[:, 0]
    field = frames if told_by.startswith("op") else bt.Tensor(frames, format=stored)
    channels = frames.shape[stored.index("c")]
    steps = [
        T.ToFormat(wanted, source=None if told_by == "field" else stored),
        T.ToDtype("float32"),
        T.Normalize(list(range(channels)), [1] * channels),
    ]
    native = told_by != "op in Python"
    batch = next(iter(bt.DataLoader(bt.Windows({"x": field}, 2), 4, transforms={"x": steps}, native=native)))
    each = np.asarray(T.Compose(steps).batched(bt.Tensor(frames, format=stored)))
    assert each.shape == tuple(frames.shape[stored.index(letter)] for letter in wanted)
    np.testing.assert_array_equal(
        np.asarray(batch["x"]), np.stack([each[start : start + 2] for start in range(4)])
    )


def test_frames_can_go_there_and_back_and_be_flipped_between():
    steps = [T.ToFormat("nchw"), T.RandomHorizontalFlip(1), T.ToFormat("ndhwc")]
    (batch,) = bt.DataLoader(bt.Windows({"x": bt.Tensor(FRAMES, format="nhwc")}, 8), transforms={"x": steps})
    np.testing.assert_array_equal(np.asarray(batch["x"]), FRAMES[None, :, :, ::-1])


@pytest.mark.parametrize(
    "ids", [np.arange(12) // 4, np.arange(12) % 4, np.full(12, 7.0), np.full(12, np.nan)]
)
@pytest.mark.parametrize("holder", [dict, bt.TensorDataset, lambda **fields: bt.TensorDict(fields, [12])])
def test_ends_must_be_flags_and_not_episode_ids(ids, holder):
    for ends in ("episode", ids):
        with pytest.raises(bt.Error, match="ends"):
            bt.Windows(holder(episode=ids), 2, ends=ends)
