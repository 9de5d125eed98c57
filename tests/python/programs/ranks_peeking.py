"""Run on two ranks, each of which looks at a batch before Accelerate prepares its loader."""

import torch
from accelerate import Accelerator

from batchtree.torch import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
for generator in (None, torch.Generator().manual_seed(accelerator.process_index)):
    loader = DataLoader(TensorDataset(torch.arange(60)), 5, shuffle=True, generator=generator)
    for _ in range(1 + accelerator.process_index):
        next(iter(loader))
    prepared = accelerator.prepare(loader)
    for _ in range(2):
        rows = accelerator.gather(torch.cat([batch for (batch,) in prepared]))
        assert sorted(rows.tolist()) == list(range(60))
print("passed", flush=True)
torch.distributed.destroy_process_group()
