"""The replay buffer."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from batchtree import _core
from batchtree._base.devices import device_name
from batchtree._base.paths import StrPath, expanded
from batchtree._base.seeds import checked_seed, draw_seed
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._base.warning import warn_user
from batchtree._dict import TensorDict
from batchtree._loader.moving import moved
from batchtree._replay.classes import Classes, class_named, name_of, presented
from batchtree._replay.notes import NotesReader, notes_text
from batchtree._replay.sampling import Key, NStep, Readers, as_keys
from batchtree._replay.steps import PlainSteps, on_host
from batchtree._trees.fields import Path


class ReplayBuffer:
    """The latest `capacity` steps, to draw batches from. Several threads may use it at once.

    A step is a dict, a TensorDict or a dataclass of arrays and numbers. The first one fixes the fields.

    envs: Each `add` has a step from this many environments, along a leading axis.
    ends: The key, or a list of keys, of the flags that mark an episode's last step. None if none ends.
    alpha: Steps are drawn in proportion to their priority to this power, and not uniformly.
    seed: With None, it is drawn from NumPy's global generator, or in `batchtree.torch` from torch's.
    folder: The steps are kept in a mapped file there, which goes when the buffer does.

    >>> buffer = ReplayBuffer(100)
    >>> for t in range(10):
    ...     buffer.add({"obs": np.full(3, t), "reward": 1.0, "done": t == 4})
    >>> len(buffer), buffer.sample(8)["obs"].shape, buffer.sample(2, length=5)["obs"].shape
    (10, (8, 3), (2, 5, 3))
    """

    _framework: ClassVar[str | None] = None
    _dict_type: ClassVar[type[TensorDict]] = TensorDict

    def __init__(
        self,
        capacity: int,
        *,
        envs: int | None = None,
        ends: Key | list[Any] | None = "done",
        alpha: float | None = None,
        seed: int | None = 0,
        folder: StrPath | None = None,
    ) -> None:
        seed = draw_seed(None, from_torch=self._framework == "torch") if seed is None else checked_seed(seed)
        keys = as_keys(ends, "ReplayBuffer: ends")
        place = None if folder is None else expanded(folder, "ReplayBuffer: folder")
        self._hold(_core.Replay(capacity, envs, keys, alpha, seed, place, self._framework), {}, {})

    def _hold(self, replay: _core.Replay, classes: Classes, absent_classes: dict[Path, str]) -> None:
        self._replay, self._classes, self._absent_classes = replay, classes, absent_classes
        self._readers = Readers(replay, self._dict_type, self._framework)
        self._plain_reader: _core.SampleReader | None = None
        self._first_write = threading.Lock()

    def __len__(self) -> int:
        return self._replay.size()

    @property
    def capacity(self) -> int:
        """The most steps that it holds, those of all the environments together."""
        return self._replay.capacity()

    def add(self, step: Any) -> None:
        """Copies in one step, or one from each environment. A step that does not fit adds nothing."""
        if not self._replay.try_add(step):
            self._write(step, "add")

    def extend(self, steps: Any) -> None:
        """Copies in many steps, which lie along the first axis. The environments' axis comes second."""
        self._write(steps, "extend")

    def _write(self, steps: Any, operation: str) -> None:
        replay, is_many = self._replay, operation == "extend"
        try:
            plain = PlainSteps(steps)
            beside_torch = plain.has_torch or self._framework == "torch"
            if not replay.size():
                with self._first_write:
                    # Another thread may sample as soon as there is a step, so the classes come first.
                    if not replay.size():
                        self._classes = plain.classes
                    replay.write(plain.entries, is_many, beside_torch)
            elif is_many or not replay.try_add(plain.entries):
                replay.write(plain.entries, is_many, beside_torch)
        except _core.Error as error:
            _core.add_context(error, f"{operation}: ")
            raise
        if self._absent_classes and plain.classes.keys() == self._absent_classes.keys():
            self._classes, self._absent_classes = plain.classes, {}

    def sample(
        self,
        batch_size: int,
        *,
        length: int | None = None,
        offsets: Mapping[Any, Iterable[int]] | None = None,
        n_step: NStep | None = None,
        beta: float | None = None,
        return_info: bool = False,
        transforms: Mapping[Any, Any] | None = None,
        device: Any = None,
    ) -> Any:
        """Draws with replacement, and gives a TensorDict or the dataclass that was added.

        length: Each row is a slice of this many steps of one episode, uniform over the valid starts.
        offsets: Gives these fields an axis of the steps at those distances. The episode's edge repeats.
        n_step: Sums the rewards of the steps that follow.
        return_info: Also gives a dict of each step's "index" and "weight", and with `n_step` its "discount".
        beta: The exponent of the weights, which correct for the priorities. It is 1 by default.
        transforms, device: As in `DataLoader`.
        """
        is_plain = (
            length is None and offsets is None and n_step is None and transforms is None and device is None
        )
        try:
            if not is_plain or (reader := self._plain_reader) is None:
                device = None if device is None else device_name(device)
                reader, _steps = self._readers.find(
                    self._classes, length, offsets, n_step, transforms, device
                )
                if is_plain:
                    self._plain_reader = reader
            result = reader.read(batch_size, beta, bool(return_info))
            if device is None and not self._classes:
                return result
            batch, info = result if return_info else (result, None)
            if device is not None:
                batch, info = _at_device(batch, info, device, is_there=reader.delivers())
            batch = presented(batch, self._classes)
        except _core.Error as error:
            # An argument of the wrong type is reported under the method's name already.
            if not str(error).startswith("sample: "):
                _core.add_context(error, "sample: ")
            raise
        return batch if info is None else (batch, info)

    def update_priority(self, index: Any, priority: Any) -> None:
        """Sets a priority for each of a sample's `info["index"]`, or one for them all.

        Steps that have since been overwritten are passed over. NaN and negative priorities are errors.
        """
        try:
            if not self._replay.try_update(index, priority):
                self._replay.update(on_host(index), on_host(priority))
        except _core.Error as error:
            _core.add_context(error, "update_priority: ")
            raise

    def save(self, path: StrPath) -> None:
        """Writes the steps, their priorities and the state of the draws, as one safetensors file.

        The path has its old content until the new is whole and on the disk. Other threads wait meanwhile.
        """
        self._replay.save(expanded(path, "save"), self._notes())

    @classmethod
    def load(cls, path: StrPath, *, folder: StrPath | None = None) -> Self:
        """The buffer that was saved, which goes on to draw what that one would have.

        folder: Where it keeps its steps, if not in memory. The saved file is never changed.
        """
        path, notes = expanded(path, "load"), NotesReader()
        place = None if folder is None else expanded(folder, "load: folder")
        replay = _core.Replay.load(path, place, cls._framework, notes)
        if notes.is_damaged:
            raise _core.FileFormatError(
                f'cannot load "{path}": its notes of frameworks and classes are damaged'
            )
        names = notes.class_names
        classes = {key: found for key, name in names.items() if (found := class_named(name)) is not None}
        buffer = cls.__new__(cls)
        if absent := [name for key, name in names.items() if key not in classes]:
            warn_user(
                f"load: the steps were of the class {absent[0]}, which no imported module has; "
                "samples are TensorDicts until such a step is added"
            )
        buffer._hold(replay, {} if absent else classes, names if absent else {})
        return buffer

    def _notes(self) -> str:
        names = self._absent_classes or {key: name_of(cls) for key, cls in self._classes.items()}
        return notes_text(self._replay.frameworks(), names)

    def __getstate__(self) -> tuple[int, bytes, dict[str, Any]]:
        made_anew = ("_replay", "_readers", "_plain_reader", "_first_write")
        attributes = {name: value for name, value in vars(self).items() if name not in made_anew}
        return PICKLE_VERSION, self._replay.to_bytes(self._notes()), attributes

    def __setstate__(self, state: tuple[int, bytes, dict[str, Any]]) -> None:
        check_pickle_version(state[0], type(self).__name__)
        _, content, attributes = state
        self._hold(_core.Replay.from_bytes(content, self._framework, NotesReader()), {}, {})
        vars(self).update(attributes)

    def __repr__(self) -> str:
        options = {"capacity": self.capacity, "envs": self._replay.envs(), "alpha": self._replay.alpha()}
        shown = ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
        return f"{type(self).__name__}({len(self)} steps, {shown})"


def _at_device(batch: Any, info: Any, device: str, *, is_there: bool) -> tuple[Any, Any]:
    """Moves a sample to the device. Its index stays on the host, where `update_priority` needs it."""
    batch = batch if is_there else moved(batch, device)
    if info is not None and device != "cpu":
        info |= moved({name: value for name, value in info.items() if name != "index"}, device)
    return batch, info
