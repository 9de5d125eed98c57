"""Two Ray Train workers, sharded first by Ray's `DistributedSampler` and then by the loader."""

import tempfile

import ray
import torch
from ray.train import RunConfig, ScalingConfig, get_context
from ray.train.torch import TorchTrainer, prepare_data_loader, prepare_model
from table import BATCH_SIZE, COLUMNS, log_batch, log_ratios, make_table
from torch import nn

from batchtree.torch import DataLoader


def train() -> None:
    model = prepare_model(nn.Linear(COLUMNS, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for name, shard in (("sampler", None), ("shard", True)):
        loader = prepare_data_loader(
            DataLoader(
                make_table(), BATCH_SIZE, shuffle=True, seed=0, batch_transform=log_ratios, shard=shard
            )
        )
        for epoch in range(2):
            loader.sampler.set_epoch(epoch)  # type: ignore[attr-defined]
            for batch in loader:
                log_batch(name, epoch, get_context().get_world_rank(), batch)
                # Ray hands a namedtuple on as a plain tuple.
                features, target, _ = batch
                optimizer.zero_grad()
                torch.autograd.backward(nn.functional.mse_loss(model(features), target))
                optimizer.step()


if __name__ == "__main__":
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=2**27)
    with tempfile.TemporaryDirectory() as folder:
        TorchTrainer(
            train, scaling_config=ScalingConfig(num_workers=2), run_config=RunConfig(storage_path=folder)
        ).fit()
