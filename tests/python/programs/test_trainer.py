"""transformers' Trainer with our loader."""

import os

import pytest
import tokenizers
import torch
import transformers

from batchtree.transformers import Trainer, TrainerMixin
from support import ROOT, hub, torchrun

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("error:.*lost or repeated")


@pytest.fixture(autouse=True)
def _quick_steps(monkeypatch):
    # Each run begins with a full collection, which takes longer than the run does.
    monkeypatch.setattr("gc.collect", lambda *_: 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Noisy(torch.utils.data.Dataset):
    """It draws from the global generator, and notes the rows that are read."""

    def __init__(self):
        self.read = []

    def __len__(self):
        return 12

    def __getitem__(self, row):
        self.read.append(row)
        return {"input_ids": [10 + row, int(torch.randint(10, 99, ()))], "unused": "text"}


def trainer(folder, data, cls=Trainer, **options):
    options = {"num_train_epochs": 3, "save_strategy": "no", "per_device_train_batch_size": 4} | options
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **options)
    collate = transformers.DataCollatorForLanguageModeling(hub.tokenizer(), mlm=False)
    return cls(hub.tiny_gpt2(), arguments, collate, data, hub.tokens(5))


def weights(trainer, checkpoint=None):
    trainer.train(resume_from_checkpoint=checkpoint and os.fspath(checkpoint))
    return torch.cat([each.detach().flatten() for each in trainer.model.parameters()])


RUNS = {
    "shuffled": (hub.tokens, {"eval_strategy": "epoch"}, (4, 6)),
    "accumulating": (lambda: hub.tokens(11), {"gradient_accumulation_steps": 2}, (3,)),
    "by length": (hub.tokens, {"train_sampling_strategy": "group_by_length"}, (4,)),
    "rebalanced": (hub.tokens, {"train_sampling_strategy": "batch_rebalance"}, (4,)),
    "split batches": (hub.tokens, {"accelerator_config": {"split_batches": True}}, (4,)),
    "stream": (
        lambda: hub.tokens().to_iterable_dataset(4).shuffle(0, buffer_size=3),
        {"max_steps": 8},
        (4, 6),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_ends_with_the_unbroken_runs_weights(name, tmp_path):
    data, options, stops = RUNS[name]
    saving = options | {"save_strategy": "steps", "save_steps": min(stops) // 2}
    unbroken = weights(trainer(tmp_path, data(), **saving))
    for stop in stops:
        assert torch.equal(
            weights(trainer(tmp_path, data(), **options), tmp_path / f"checkpoint-{stop}"), unbroken
        )


def test_resuming_reads_no_earlier_row_and_repeats_the_datasets_draws(tmp_path):
    first, second = Noisy(), Noisy()
    unbroken = weights(trainer(tmp_path, first, save_strategy="steps", save_steps=4))
    assert torch.equal(weights(trainer(tmp_path, second), tmp_path / "checkpoint-4"), unbroken)
    assert second.read == first.read[16:]
    assert first.read[:12] != first.read[12:24]

    with pytest.raises(ValueError, match="ignore_data_skip"):
        weights(trainer(tmp_path, hub.tokens()), tmp_path / "checkpoint-4")
    (tmp_path / "checkpoint-4" / "loader_state_0.pt").unlink()
    with pytest.warns(UserWarning, match="has no state of this loader"):
        assert torch.equal(weights(trainer(tmp_path, Noisy()), tmp_path / "checkpoint-4"), unbroken)


def test_in_one_order_a_subclass_trains_and_evaluates_as_theirs_does(tmp_path, monkeypatch):
    class Theirs(transformers.Trainer):
        def compute_loss(self, *arguments, **options):
            result = super().compute_loss(*arguments, **options)
            return result if isinstance(result, tuple) else 2 * result

    class Ours(TrainerMixin, Theirs):
        pass

    def results(cls):
        run = trainer(tmp_path, hub.tokens(), cls, train_sampling_strategy="sequential")
        return (
            weights(run).tolist(),
            run.evaluate()["eval_loss"],
            run.predict(hub.tokens(9)).label_ids.tolist(),
        )

    theirs = results(Theirs)
    # The engine reads the dataset without this.
    monkeypatch.setattr("datasets.arrow_dataset.query_table", None)
    assert results(Ours) == theirs


@pytest.fixture
def tiny_model(tmp_path):
    letters = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path / "model")
    hub.tiny_gpt2().save_pretrained(tmp_path / "model")
    return os.fspath(tmp_path / "model")


def test_the_example_on_one_rank(tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    import finetune_gpt2

    finetune_gpt2.main(os.fspath(tmp_path / "run"), tiny_model)
    assert "on a packed one" in capsys.readouterr().out


@pytest.mark.usefixtures("loopback")
def test_the_example_on_two_ranks(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "run.py").write_text(
        "import support.load_torchvision, sys\n"
        f"sys.path.insert(0, {os.fspath(EXAMPLES)!r})\n"
        f"import finetune_gpt2\nfinetune_gpt2.main({os.fspath(tmp_path / 'run')!r}, {tiny_model!r})\n"
    )
    assert torchrun(tmp_path / "run.py").count("on a packed one") == 2
    assert (tmp_path / "run" / "checkpoint-4" / "loader_state_1.pt").exists()
