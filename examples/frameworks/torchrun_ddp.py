"""A plain loop on gloo. Run it as `torchrun --nproc-per-node 2 torchrun_ddp.py`."""

import torch
from table import BATCH_SIZE, COLUMNS, log_batch, log_ratios, make_table
from torch import distributed, nn

from batchtree.torch import DataLoader

distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(COLUMNS, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(make_table(), BATCH_SIZE, shuffle=True, seed=0, shard=True, batch_transform=log_ratios)

for epoch in range(2):
    for batch in loader:
        log_batch("shard", epoch, distributed.get_rank(), batch)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(model(batch.features), batch.target))
        optimizer.step()

distributed.barrier()
# The model would keep torch's communication threads running, and one can abort the process as Python exits.
del model
distributed.destroy_process_group()
