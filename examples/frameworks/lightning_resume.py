"""Stops a Lightning run in mid-epoch and resumes it. Lightning's checkpoint holds the loader's state."""

import tempfile
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from table import BATCH_SIZE, COLUMNS, log_batch, log_ratios, make_table
from torch import nn

from batchtree import transforms as T
from batchtree.torch import DataLoader

QUIET: dict[str, Any] = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Regression(lightning.LightningModule):
    def __init__(self, name: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.name = name
        self.layers = nn.Sequential(nn.Linear(COLUMNS, 16), nn.ReLU(), nn.Linear(16, 1))

    def training_step(self, batch: Any) -> torch.Tensor:
        log_batch(self.name, self.current_epoch, self.global_rank, batch)
        return nn.functional.mse_loss(self.layers(batch.features), batch.target)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def train(name: str, steps: int, folder: str, checkpoint: str | None = None) -> Regression:
    """Trains up to step `steps`, and leaves a checkpoint of that step in `folder`."""
    loader = DataLoader(
        make_table(),
        BATCH_SIZE,
        shuffle=True,
        seed=0,
        transforms={"target": T.GaussianNoise(sigma=0.05, clip=False)},
        batch_transform=log_ratios,
    )
    model, saving = Regression(name), ModelCheckpoint(folder, f"step-{steps}", every_n_train_steps=steps)
    trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, callbacks=saving, **QUIET)
    trainer.fit(model, loader, ckpt_path=checkpoint)
    return model


def resumes_exactly(stop: int, steps: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        unbroken = train("unbroken", steps, folder)
        train("resumed", stop, folder)
        resumed = train("resumed", steps, folder, f"{folder}/step-{stop}.ckpt")
    return all(map(torch.equal, unbroken.parameters(), resumed.parameters()))


if __name__ == "__main__":
    print("same weights:", resumes_exactly(stop=22, steps=45))
