"""Each remote format's dataset of numbered rows, and what every server must do with them."""

import threading

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
import zarr

import batchtree as bt

ROWS, WIDTH = 320, 12_000
IDS = np.arange(ROWS)
VALUES = np.random.default_rng(0).integers(0, 256, (ROWS, WIDTH), np.uint8)


def write_tars(folder):
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=ROWS // 4, verbose=0) as writer:
        for row in range(ROWS):
            writer.write({"__key__": str(row), "cls": row, "npy": VALUES[row]})
    return "/{000..003}.tar"


def write_shards(folder):
    with bt.DatasetWriter(folder, shard_bytes=8 * WIDTH + 99) as writer:
        writer.append({"cls": IDS, "npy": VALUES})
    return ""


def write_parquet(folder):
    table = pa.table({"cls": IDS, "npy": pa.FixedSizeListArray.from_arrays(VALUES.ravel(), WIDTH)})
    for part in range(2):
        pq.write_table(table.slice(part * ROWS // 2, ROWS // 2), folder / f"{part}.parquet", row_group_size=8)
    return "/*.parquet"


def write_hdf5(folder):
    with h5py.File(folder / "rows.h5", "w") as file:
        file["cls"] = IDS
        file.create_dataset("npy", data=VALUES, chunks=(8, WIDTH), compression="lzf")
    return "/rows.h5"


def write_zarr(folder):
    group = zarr.open_group(folder, mode="w")
    group.create_array("cls", data=IDS)
    group.create_array("npy", data=VALUES, chunks=(8, WIDTH))
    return ""


# Each returns what follows the folder in the source's name.
WRITERS = {
    "tar": write_tars,
    "shards": write_shards,
    "parquet": write_parquet,
    "hdf5": write_hdf5,
    "zarr": write_zarr,
}


def loader_of(data, **options):
    return bt.DataLoader(data, 8, shuffle="blocks", seed=3, **options)


def checked_ids(batches):
    """The rows in the order that they came, each of which must have its own values."""
    ids = []
    for batch in batches:
        np.testing.assert_array_equal(batch["npy"], VALUES[batch["cls"]], strict=True)
        ids += batch["cls"].tolist()
    return ids


def across_a_restart(batches, server, pause):
    """Kills the server after three batches, and starts it again while the loop goes on."""
    batches = iter(batches)
    yield from (next(batches) for _ in range(3))
    server.stop()
    restart = threading.Timer(pause, server.start)
    restart.start()
    try:
        yield from batches
    finally:
        restart.join()
