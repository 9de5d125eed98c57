"""Two ranks under Lightning, sharded first by its `DistributedSampler` and then by the loader.

Each run is stopped in mid-epoch and resumed.
"""

import sys

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_resume import QUIET, Regression
from table import BATCH_SIZE, log_ratios, make_table

from batchtree.torch import DataLoader

folder = sys.argv[1] if len(sys.argv) > 1 else "checkpoints"
lightning.seed_everything(0)

for name, shard in (("sampler", None), ("shard", True)):
    for steps, checkpoint in ((11, None), (16, f"{folder}/{name}-11.ckpt")):
        loader = DataLoader(make_table(), BATCH_SIZE, shuffle=True, batch_transform=log_ratios, shard=shard)
        saving = ModelCheckpoint(
            folder, f"{name}-{steps}", every_n_train_steps=steps, enable_version_counter=False
        )
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_steps=steps, callbacks=saving, **QUIET
        )
        trainer.fit(Regression(name), loader, ckpt_path=checkpoint)
