"""Accelerate's `prepare()`. Run it as `torchrun --nproc-per-node 2 accelerate_prepare.py`.

`prepare()` builds a torch loader from the parts of ours, which keeps the transforms and the engine.
A loader with `shard=True`, left out of `prepare()`, keeps its state too.
"""

import torch
from accelerate import Accelerator
from table import COLUMNS, log_batch, log_ratios, make_table
from torch import nn

from batchtree.torch import DataLoader

accelerator = Accelerator(cpu=True)
model = nn.Linear(COLUMNS, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
# Accelerate would pad the last batches to this size, so it divides each rank's rows.
loader = DataLoader(make_table(), 20, shuffle=True, batch_transform=log_ratios)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for epoch in range(2):
    for batch in loader:
        log_batch("prepared", epoch, accelerator.process_index, batch)
        optimizer.zero_grad()
        accelerator.backward(nn.functional.mse_loss(model(batch.features), batch.target))
        optimizer.step()

accelerator.wait_for_everyone()
# The model would keep torch's communication threads running, and one can abort the process as Python exits.
model, optimizer = accelerator.free_memory(model, optimizer)
accelerator.end_training()
