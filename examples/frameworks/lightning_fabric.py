"""Two ranks under Fabric, sharded first by its `DistributedSampler` and then by the loader."""

from typing import Any

import torch
from lightning import Fabric
from table import BATCH_SIZE, COLUMNS, log_batch, log_ratios, make_table
from torch import nn

from batchtree.torch import DataLoader

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
fabric.seed_everything(0)

model: Any = nn.Linear(COLUMNS, 1)
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))

for name, shard in (("sampler", None), ("shard", True)):
    loader: Any = fabric.setup_dataloaders(
        DataLoader(make_table(), BATCH_SIZE, shuffle=True, batch_transform=log_ratios, shard=shard)
    )
    for epoch in range(2):
        for batch in loader:
            log_batch(name, epoch, fabric.global_rank, batch)
            optimizer.zero_grad()
            fabric.backward(nn.functional.mse_loss(model(batch.features), batch.target))
            optimizer.step()

# The model would keep torch's communication threads running, and one can abort the process as Python exits.
del model
