"""What is particular to rows that are windows."""

import dataclasses
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
import zarr
from torch.utils.data import ConcatDataset, Subset, random_split

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support.images import encoded, photograph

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
    "ids", [np.arange(12) // 4, np.arange(12) // 6, np.arange(12) % 4, np.full(12, 7.0), np.full(12, np.nan)]
)
@pytest.mark.parametrize("holder", [dict, bt.TensorDataset, lambda **fields: bt.TensorDict(fields, [12])])
def test_ends_must_be_flags_and_not_episode_ids(ids, holder):
    for ends in ("episode", ids):
        with pytest.raises(bt.Error, match="ends"):
            bt.Windows(holder(episode=ids), 2, ends=ends)


def test_narrow_numbers_that_may_be_flags_or_ids_draw_a_warning():
    with pytest.warns(UserWarning, match="ids of episodes"):
        assert len(bt.Windows(np.arange(6), 2, ends=np.int32([0, 0, 0, 1, 1, 1]))) == 3


def only_batch(windows, **options):
    (batch,) = bt.DataLoader(windows, len(windows), **options)
    return batch


@pytest.mark.parametrize("shape", [{"length": 2, "pad": "edge"}, {"offsets": {"x": [0, 1]}, "pad": "edge"}])
@pytest.mark.parametrize("told_by", ["field", "op"])
@pytest.mark.parametrize("native", [True, False])
def test_to_format_reorders_frames_at_offsets(shape, told_by, native):
    field = bt.Tensor(FRAMES, format="nhwc") if told_by == "field" else FRAMES
    op = T.ToFormat("chw", source=None if told_by == "field" and native else "hwc")
    batch = only_batch(bt.Windows({"x": field}, **shape), transforms={"x": op}, native=native)
    rows = np.minimum(np.arange(8)[:, None] + [0, 1], 7)
    np.testing.assert_array_equal(np.asarray(batch["x"]), FRAMES[rows].transpose(0, 1, 4, 2, 3))


def test_masks_follow_the_fields_of_a_tuple():
    x, y = torch.arange(3), torch.arange(3) * 10
    for native in (True, False):
        named = bt.Windows(bt.TensorDataset(x=x, y=y), offsets={"y": [-1, 0]}, pad="edge")
        batch = only_batch(named, native=native)
        assert batch._fields == ("x", "y", "y_is_pad")
        assert batch.y_is_pad.dtype == torch.bool
        plain = only_batch(
            bt.Windows(bt.TensorDataset(x, y), offsets={1: [-1, 0]}, pad="edge"), native=native
        )
        bare = only_batch(bt.Windows(y, offsets={0: [-1, 0]}, pad="edge"), native=native)
        for values, mask in (batch[1:], plain[1:], bare):
            assert values.tolist() == [[0, 0], [0, 10], [10, 20]]
            assert mask.tolist() == [[True, False], [False, False], [False, False]]


def test_fields_that_stay_with_their_framework_take_offsets():
    weights = torch.arange(4.0, requires_grad=True)
    times = np.arange(4).astype("M8[D]")
    windows = bt.Windows({"w": weights, "t": times}, offsets={"w": [0, 2], "t": [-1]}, pad="edge")
    batch = only_batch(windows, native=True)
    batch["w"].sum().backward()
    assert weights.grad.tolist() == [1, 1, 2, 4]
    np.testing.assert_array_equal(batch["t"], times[[[0], [0], [1], [2]]], strict=True)
    assert batch["t_is_pad"].tolist() == [[True], [False], [False], [False]]


@dataclasses.dataclass
class Pose(bt.TensorDataclass):
    position: np.ndarray
    speed: np.ndarray


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("holder", [dict, lambda **fields: bt.TensorDict(fields, [3])])
def test_a_dataclass_takes_offsets_only_as_a_whole(native, holder):
    pose = Pose(np.arange(3)[:, None], np.arange(3)[:, None] * 10)
    batch = only_batch(bt.Windows(holder(pose=pose), offsets={"pose": [0, 1]}, pad="edge"), native=native)
    assert batch["pose"].speed[..., 0].tolist() == [[0, 10], [10, 20], [20, 20]]
    assert batch["pose_is_pad"][:, 1].tolist() == [False, False, True]
    for rows, options, message in (
        (pose, {"offsets": {"speed": [0, 1]}}, "would broadcast"),
        (holder(pose=pose), {"offsets": {("pose", "speed"): [0, 1]}}, "would broadcast"),
        (holder(pose=pose), {"length": 2, "pad": "edge"}, "no place for a mask"),
    ):
        with pytest.raises(bt.DTypeError, match=message):
            only_batch(bt.Windows(rows, **options), native=native)


@pytest.mark.parametrize("native", [True, False])
def test_bare_strings_come_with_their_mask(native):
    strings, mask = only_batch(bt.Windows(bt.Ragged(["a", "bc"]), 2, pad="edge"), native=native)
    assert (strings, mask.tolist()) == ([["a", "bc"], ["bc", "bc"]], [[False, False], [False, True]])


def test_borders_are_crossed_only_if_nothing_tells_of_episodes():
    part = bt.TensorDataset(x=np.arange(2), episode=np.zeros(2, int), done=np.zeros(2, bool))
    both = ConcatDataset([part, part])
    assert len(bt.Windows(both, 2)) == 3
    for bounds in ({"episodes": "episode"}, {"ends": "done"}, {"ends": np.zeros(4, bool)}):
        assert only_batch(bt.Windows(both, 2, **bounds)).x.tolist() == [[0, 1], [0, 1]]


def test_windows_with_offsets_can_be_joined_mixed_pickled_and_resumed():
    first, second = (
        bt.Windows({"x": np.arange(4) + start}, offsets={"x": [-1, 1]}, pad="edge") for start in (0, 10)
    )
    expected = [[start + max(row - 1, 0), start + min(row + 1, 3)] for start in (0, 10) for row in range(4)]
    for joined in (
        ConcatDataset([first, pickle.loads(pickle.dumps(second))]),
        bt.Mixture([first, second], [1, 1]),
    ):
        loader, resumed = (bt.DataLoader(joined, 2, shuffle=True, seed=1, native=True) for _ in range(2))
        head = next(iter(loader))
        resumed.load_state_dict(loader.state_dict())
        batches = [head, *resumed]
        assert sorted(row for batch in batches for row in batch["x"].tolist()) == expected
        assert sum(batch["x_is_pad"].sum() for batch in batches) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a length or offsets"),
        ({"length": 2, "offsets": {"x": [0]}}, "either a length or offsets"),
        ({"length": 2, "pad": "zeros"}, '"edge" or None'),
        ({"offsets": {}}, "expected offsets such as"),
        ({"offsets": {"x": []}}, "offsets for 'x'"),
        ({"offsets": {"x": [0.5]}}, "whole numbers"),
        ({"offsets": {"x": [2**62]}, "pad": "edge"}, "within 2"),
        ({"offsets": {"z": [0]}}, 'no field "z"'),
        ({"offsets": {"x": [0], 0: [1]}}, '"x" is given offsets twice'),
        ({"offsets": {"y": [0]}, "pad": "edge"}, '"y_is_pad" is taken'),
        ({"length": 2, "ends": ["y_is_pad", "z"]}, 'ends.*"z"'),
        ({"length": 2, "episodes": "y_is_pad"}, "give flags as `ends`"),
        ({"length": 2, "episodes": [0, 1]}, "one id for each of 4 rows"),
        ({"length": 2, "episodes": [0, 0, np.nan, 1]}, "row 2 is NaN"),
    ],
)
@pytest.mark.parametrize("native", [True, False])
def test_bad_options_are_named(options, message, native):
    fields = {"x": np.arange(4), "y": np.arange(4), "y_is_pad": np.zeros(4, bool)}
    with pytest.raises(bt.Error, match=message):
        only_batch(bt.Windows(fields, **options), native=native)


# Frames that are encoded

JPEGS = [encoded(photograph(16, 24, 100 + 9 * row, 200)) for row in range(6)]
DECODED = np.asarray(T.DecodeImage().batched(JPEGS))
SHAPES = {
    "length": ({"length": 2}, np.arange(5)[:, None] + [0, 1]),
    "offsets": (
        {"offsets": {"image": [-2, 0]}, "pad": "edge"},
        np.maximum(np.arange(6)[:, None] + [-2, 0], 0),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "way",
    [
        "bytes",
        "list",
        "list in Python",
        "files",
        "after a callable",
        "dict in Python",
        "TensorDict in Python",
    ],
)
def test_jpeg_frames_are_decoded_and_share_their_draws(shape, way, tmp_path):
    options, rows = SHAPES[shape]
    column = JPEGS if way.startswith("list") else bt.Ragged(JPEGS)
    if way == "files":
        for row, content in enumerate(JPEGS):
            (tmp_path / f"{row}.jpg").write_bytes(content)
        column = bt.Ragged.from_files(sorted(tmp_path.iterdir()))
    fields = bt.TensorDict({"image": column}, [6]) if way.startswith("TensorDict") else {"image": column}
    windows, native = bt.Windows(fields, **options), not way.endswith("Python")
    assert only_batch(windows, native=native)["image"] == [[JPEGS[row] for row in window] for window in rows]

    lead = [lambda frames: frames] if way == "after a callable" else []
    augment = [
        T.RandomCrop(8),
        T.RandomHorizontalFlip(),
        T.ToDtype("float32"),
        T.Normalize([1, 2, 3], [1, 1, 1]),
    ]
    for steps in (
        augment,
        [T.RandomResizedCrop(8), T.ToFormat("hwc")],
        [T.Resize((8, 8)), T.ColorJitter(0.5)],
    ):
        batch = only_batch(
            windows, transforms={"image": [*lead, T.DecodeImage(), *steps]}, seed=4, native=native
        )
        # Each frame is what it would be as the same row of a batch without windows.
        for frame in range(2):
            alone = {"image": bt.Ragged([JPEGS[row] for row in rows[:, frame]])}
            (expected,) = bt.DataLoader(alone, 6, transforms={"image": [T.DecodeImage(), *steps]}, seed=4)
            np.testing.assert_array_equal(batch["image"][:, frame], expected["image"], strict=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("native", [True, False])
def test_jpeg_frames_may_be_padded_to_one_length(shape, native):
    options, rows = SHAPES[shape]
    longest = max(map(len, JPEGS))
    padded = np.stack([np.frombuffer(jpeg.ljust(longest + 9, b"\0"), np.uint8) for jpeg in JPEGS])

    def decoded(column, *steps, **others):
        windows, transforms = bt.Windows({"image": column}, **options), {"image": [T.DecodeImage(), *steps]}
        return only_batch(windows, transforms=transforms, seed=4, native=native, **others)["image"]

    np.testing.assert_array_equal(decoded(padded), DECODED[rows], strict=True)
    steps = [T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.ToFormat("hwc")]
    np.testing.assert_array_equal(decoded(padded, *steps), decoded(JPEGS, *steps), strict=True)
    padded[3] = 0
    with pytest.warns(Warning, match="frame"):
        sound = decoded(padded, on_error="skip")
    np.testing.assert_array_equal(sound, DECODED[rows[(rows != 3).all(1)]])


def test_only_the_frames_at_the_offsets_are_decoded_and_a_broken_one_fails_its_windows():
    fields = {"id": np.arange(6), "image": bt.Ragged([*JPEGS[:3], b"broken", *JPEGS[4:]])}
    steps = {"image": T.DecodeImage()}
    batch = only_batch(bt.Windows(fields, offsets={"image": [0], "id": range(4)}), transforms=steps)
    np.testing.assert_array_equal(batch["image"], DECODED[:3, None])

    windows = bt.Windows(fields, offsets={"image": [-1, 0]}, pad="edge")
    with pytest.raises(bt.Error, match=r'"image".*frame 1 of row 3'):
        only_batch(windows, transforms=steps)
    with pytest.warns(Warning, match=r"frame (1 of row 3|0 of row 4)"):
        batch = only_batch(windows, transforms=steps, on_error="skip")
    assert batch["id"].tolist() == [0, 1, 2, 5]
    assert batch["image_is_pad"][:, 0].tolist() == [True, False, False, False]
    np.testing.assert_array_equal(batch["image"], DECODED[[[0, 0], [0, 1], [1, 2], [4, 5]]])


def test_ragged_frames_are_padded_one_by_one():
    windows = bt.Windows({"tokens": bt.Ragged([[1], [2, 3], [4]])}, offsets={"tokens": [0, 1]}, pad="edge")
    steps = {"tokens": T.PadSequence(mask="mask")}
    batch = only_batch(windows, transforms=steps)
    assert batch["tokens"].tolist() == [[[1, 0], [2, 3]], [[2, 3], [4, 0]], [[4, 0], [4, 0]]]
    np.testing.assert_array_equal(batch["mask"], batch["tokens"] > 0)
    assert batch["tokens_is_pad"].tolist() == [[False, False], [False, False], [False, True]]
    with pytest.raises(bt.Error, match=r"tokens.*only if the loader reads them natively"):
        only_batch(windows, transforms=steps, native=False)


# The sources of open_dataset

STEPS = {"id": np.arange(24), "episode": np.arange(24) // 5, "done": np.arange(24) % 7 == 6}
TASKS = [f"task {row // 2}" for row in range(24)]
MEMBERS = {key: f"{key}.npy" for key in STEPS} | {"task": "txt", "jpg": "jpg"}


def write_source(kind, path):
    """Its columns are those of STEPS, and "task" and "jpg" where the format has such."""
    table = pa.table(STEPS | {"task": TASKS, "jpg": JPEGS * 4})
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=4)
    elif kind in ("arrow", "lz4.arrow"):
        options = pa.ipc.IpcWriteOptions(compression=None if kind == "arrow" else "lz4")
        with pa.ipc.new_file(path, table.schema, options=options) as writer:
            writer.write_table(table, 4)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            for key, values in STEPS.items():
                file.create_dataset(key, data=values, chunks=4, compression="lzf")
            file["task"] = TASKS
    elif kind == "zarr":
        group = zarr.open_group(path, mode="w")
        for key, values in STEPS.items():
            group.create_array(key, data=values, chunks=(4,))
    elif kind == "shards":
        with bt.DatasetWriter(path, shard_bytes=3000) as writer:
            writer.append(STEPS | {"task": bt.Ragged(TASKS), "jpg": bt.Ragged(JPEGS * 4)})
    else:
        with webdataset.TarWriter(str(path)) as writer:
            for row in range(24):
                numbers = {MEMBERS[key]: np.asarray(values[row]) for key, values in STEPS.items()}
                writer.write({"__key__": str(row), "txt": TASKS[row], "jpg": JPEGS[row % 6], **numbers})


@pytest.mark.parametrize("kind", ["parquet", "arrow", "lz4.arrow", "h5", "zarr", "shards", "tar", "tar.gz"])
@pytest.mark.parametrize("shape", ["length", "offsets"])
def test_windows_over_every_source(kind, shape, tmp_path):
    path = tmp_path / f"steps.{kind}"
    write_source(kind, path)
    dataset = bt.open_dataset(path)
    name = {key: member if kind.startswith("tar") else key for key, member in MEMBERS.items()}
    keys = [name[key] for key in ("id", "task", "jpg") if name[key] in dataset[0]]
    assert len(keys) == {"zarr": 1, "h5": 2}.get(kind, 3)

    def windows(rows, keys, episodes, ends):
        offsets = {"offsets": {key: [-1, 2] for key in keys}, "pad": "edge"}
        return bt.Windows(
            rows, episodes=episodes, ends=ends, **{"length": 2} if shape == "length" else offsets
        )

    expected = only_batch(windows(STEPS, ["id"], "episode", "done"))["id"].tolist()
    stored = windows(dataset, keys, name["episode"], name["done"])
    steps = {"jpg": T.DecodeImage()} if "jpg" in keys else None
    for native, shuffle in ((True, "blocks"), (False, False)):
        seen = []
        for batch in bt.DataLoader(stored, 5, shuffle=shuffle, transforms=steps, native=native):
            ids = batch[name["id"]]
            seen += ids.tolist()
            if name["task"] in keys:
                assert batch[name["task"]] == np.array(TASKS)[ids].tolist()
            if "jpg" in keys:
                np.testing.assert_array_equal(batch["jpg"], DECODED[ids % 6])
        assert sorted(seen) == sorted(expected)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("told_by", [{"ends": "done"}, {"episodes": "episode"}])
def test_an_episode_that_is_chosen_twice_is_not_joined_to_itself(told_by, native):
    steps = bt.TensorDict({"t": np.arange(3), "done": np.arange(3) == 2, "episode": np.zeros(3, int)}, [3])
    windows = bt.Windows(Subset(steps, [0, 1, 2, 0, 1, 0, 1]), 2, **told_by)
    assert only_batch(windows, native=native)["t"].tolist() == [[0, 1], [1, 2], [0, 1], [0, 1]]


def test_shuffled_rows_draw_a_warning_and_shuffled_episodes_none():
    steps = bt.TensorDict({"episode": np.arange(100) // 5}, [100])
    train, _ = random_split(steps, [80, 20], torch.Generator().manual_seed(0))
    with pytest.warns(UserWarning, match="random order"):
        bt.Windows(ConcatDataset([train]), 2, episodes="episode", pad="edge")
    rows = np.random.default_rng(0).permutation(np.arange(100).reshape(20, 5)).ravel()
    assert len(bt.Windows(Subset(steps, rows), 5, episodes="episode")) == 20


def test_a_dict_without_rows_is_refused_and_not_taken_for_empty():
    with pytest.raises(bt.DTypeError, match=r"field 'reward': expected an array.*a list"):
        bt.Windows({"obs": np.arange(5), "reward": [0.0] * 5}, 3)
    with pytest.raises(bt.DTypeError, match="make it a TensorDict"):
        bt.Windows(ConcatDataset([{"obs": np.arange(5)}] * 2), 3)
    assert len(bt.Windows(dict(enumerate("abcde")), 3)) == 3


def test_a_table_of_lists_is_told_how_to_load_them_dense(tmp_path):
    pq.write_table(pa.table({"action": [[1, 2], [3, 4]]}), path := tmp_path / "robot.parquet")
    with pytest.raises(bt.DTypeError, match=r"columns=\{name: \[name\]\}"):
        only_batch(bt.Windows(bt.open_dataset(path), 2))
    dense = bt.open_dataset(path, columns={"action": ["action"]})
    assert only_batch(bt.Windows(dense, 2))["action"].tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("door", [bt, btt])
@pytest.mark.parametrize("native", [True, False])
def test_a_skipped_window_takes_its_own_strings_with_it(native, door):
    fields = {"image": [*JPEGS[:5], b"broken"], "task": list("abcdef")}
    options = {"transforms": {"image": T.DecodeImage()}, "on_error": "skip", "native": native}
    with pytest.warns(Warning, match="frame 3 of row 2"):
        (batch,) = door.DataLoader(bt.Windows(fields, 4), 3, **options)
    assert batch["task"] == [list("abcd"), list("bcde")]
    np.testing.assert_array_equal(batch["image"], np.stack([DECODED[:4], DECODED[1:5]]))


@pytest.mark.parametrize("door", [bt, btt])
def test_lists_of_strings_that_are_not_windows_lose_their_rows_too(door):
    samples = [{"image": image, "words": [f"a{i}", f"b{i}"]} for i, image in enumerate([b"no", *JPEGS[:2]])]
    with pytest.warns(Warning, match="skipped"):
        (batch,) = door.DataLoader(samples, 3, transforms={"image": T.DecodeImage()}, on_error="skip")
    assert batch["words"] == [("a1", "a2"), ("b1", "b2")]
