"""Fine-tunes GPT-2 for a few steps under `Trainer`, and shows that a stopped run resumes exactly.

Run it as `python finetune_gpt2.py FOLDER [MODEL]`, or on two ranks under `torchrun --nproc-per-node 2`.
The checkpoints go into the folder, and the model is distilbert/distilgpt2 unless another is named.
"""

import itertools
import sys
from typing import Any

import datasets
import torch
import transformers

from batchtree.torch import DataLoader, Packed
from batchtree.transformers import Trainer  # instead of transformers

TEXTS = [
    f"{who} {does}."
    for who, does in itertools.product(
        ("A cat", "The old sailor", "Nobody here"),
        ("sleeps", "sings at night", "waits", "knows the way home"),
    )
]
BATCH_ROWS = 4
STEPS_IN_AN_EPOCH = len(TEXTS) // BATCH_ROWS


class StopInTheSecondEpoch(transformers.TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == STEPS_IN_AN_EPOCH + 1:
            control.should_save = control.should_training_stop = True


def make_trainer(name: str, folder: str, data: Any, collate: Any, callbacks: Any = None) -> Any:
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=2,
        optim="adafactor",
        save_strategy="no",
        use_cpu=True,
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    arguments.per_device_train_batch_size = BATCH_ROWS // arguments.world_size
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return Trainer(model, arguments, collate, data, callbacks=callbacks)


def with_labels(batch: Any) -> dict[str, Any]:
    """A document's first token has nothing to be predicted from, and padding also has the position 0."""
    tokens, positions = batch["input_ids"], batch["position_ids"]
    return {
        "input_ids": tokens,
        "position_ids": positions,
        "labels": tokens.masked_fill(positions == 0, -100),
    }


def loss_of(model: Any, data: Any, **options: Any) -> float:
    (batch,) = DataLoader(data, len(data), native=True, **options)
    with torch.no_grad():
        # Without a cache or an attention_mask, the model keeps documents apart by their position_ids.
        return float(model.eval()(**batch, use_cache=False).loss)


def main(folder: str, name: str = "distilbert/distilgpt2") -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    data = datasets.Dataset.from_dict(dict(tokenizer(TEXTS)))
    pad = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)

    unbroken = make_trainer(name, folder, data, pad)
    unbroken.train()
    stopped = make_trainer(name, folder, data, pad, [StopInTheSecondEpoch()])
    stopped.train()
    stopped.accelerator.wait_for_everyone()
    resumed = make_trainer(name, folder, data, pad)
    resumed.train(resume_from_checkpoint=True)

    def ends_as_unbroken(trainer: Any) -> bool:
        return all(map(torch.equal, trainer.model.parameters(), unbroken.model.parameters()))

    assert ends_as_unbroken(resumed)
    assert not ends_as_unbroken(stopped)
    print("The resumed run ends with the unbroken run's weights.")

    # The rows do not divide among the ranks, and each is still predicted once.
    assert len(resumed.predict(data.select(range(5))).predictions) == 5

    padded = loss_of(resumed.model, data, collate_fn=pad)
    row_length = 2 * max(map(len, data["input_ids"]))
    packed = loss_of(resumed.model, Packed(data, row_length, split=False), batch_transform=with_labels)
    assert abs(padded - packed) < 1e-4
    print(f"The loss is {padded:.4f} on a padded batch and {packed:.4f} on a packed one.")
    resumed.accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
