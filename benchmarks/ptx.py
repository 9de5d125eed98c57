"""Runs a kernel's PTX on the host's memory, all its threads at once in NumPy, and counts its instructions.

It knows only the instructions that the tile kernel compiles to, and refuses others.
"""

from __future__ import annotations

import ctypes
import dataclasses
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
WARP = 32
ENDED = 1 << 30

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in {"b": "u", "u": "u", "s": "i", "f": "f"}.items()
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
} | {"pred": np.dtype(bool)}

PLAIN: dict[str, Callable[..., Array]] = {
    "mov": lambda x: x,
    "cvta": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "min": np.fmin,
    "max": np.fmax,
}
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@dataclasses.dataclass(frozen=True)
class Instruction:
    guard: str
    words: list[str]
    operands: list[str]


@dataclasses.dataclass
class Count:
    """Those that threads executed, and the same if a warp's idle threads count as well."""

    executed: int = 0
    issued: int = 0


class Kernel:
    def __init__(self, ptx: str) -> None:
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        self.parameter = re.findall(r"\.param .*? (\w+)\[", ptx)[0]
        self.shared, size = re.findall(r"\.shared .*? (\w+)\[(\d+)\]", ptx)[0]
        self.shared_bytes = int(size)
        self.threads = int(re.findall(r"\.maxntid (\d+)", ptx)[0])
        for line in ptx[ptx.index("\n{") :].splitlines():
            line = line.partition("//")[0].strip()
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.instructions)
            elif found := re.fullmatch(r"(?:@(\S+)\s+)?([a-z][\w.]*)\s*(.*);", line):
                operands = re.findall(r"[^\s,{}]+", found[3])
                self.instructions.append(Instruction(found[1] or "", found[2].split("."), operands))

    def launch(self, argument: int, blocks: int) -> Count:
        """`argument` is the address of the kernel's only one."""
        with np.errstate(all="ignore"):
            return _Launch(self, argument, blocks).run()


class _Launch:
    def __init__(self, kernel: Kernel, argument: int, blocks: int) -> None:
        self.kernel = kernel
        self.lanes = lanes = np.arange(blocks * kernel.threads)
        self.block = (lanes // kernel.threads).astype(np.uint64)
        self.shared = np.full(blocks * kernel.shared_bytes // 8, 0xA5A5A5A5A5A5A5A5, np.uint64)
        self.symbols = {kernel.parameter: argument, kernel.shared: 0}
        self.registers = {"%tid.x": (lanes % kernel.threads).astype(np.uint64), "%ctaid.x": self.block}

    def run(self) -> Count:
        """The threads that are furthest behind go first, so those that have branched meet again."""
        count, places = Count(), np.zeros(len(self.lanes), np.int64)
        parked = np.full_like(places, ENDED)
        while (place := int(places.min())) != ENDED or parked.min() != ENDED:
            if place == ENDED:
                places, parked = parked, places
                continue
            instruction, here = self.kernel.instructions[place], places == place
            count.executed += int(here.sum())
            count.issued += WARP * int(here.reshape(-1, WARP).any(axis=1).sum())
            self.lanes = np.flatnonzero(here)
            places[self.lanes] += 1
            if guard := instruction.guard:
                self.lanes = self.lanes[self.read(guard.lstrip("!"), TYPES["pred"]) != guard.startswith("!")]
            name = instruction.words[0]
            if name == "bra":
                places[self.lanes] = self.kernel.labels[instruction.operands[0]]
            elif name in ("ret", "bar"):
                places[self.lanes], parked[self.lanes] = ENDED, place + 1 if name == "bar" else ENDED
            elif len(self.lanes):
                self.execute(instruction)
        return count

    def read(self, operand: str, dtype: np.dtype[Any]) -> Array:
        if operand.startswith("%"):
            bits = self.register(operand)[self.lanes]
        else:
            number = int(operand[2:], 16) if operand[:2] in ("0f", "0d") else self.symbols.get(operand)
            bits = np.full(
                len(self.lanes), (int(operand, 0) if number is None else number) % 2**64, np.uint64
            )
        return bits != 0 if dtype.kind == "b" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, name: str, values: Array) -> None:
        bits = values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values
        self.register(name)[self.lanes] = bits.astype(np.uint64)

    def register(self, name: str) -> Array:
        if name not in self.registers:
            self.registers[name] = np.zeros_like(self.block)
        return self.registers[name]

    def execute(self, instruction: Instruction) -> None:
        words, operands = instruction.words, instruction.operands
        dtype = TYPES[words[-1]]
        if words[0] in ("ld", "st"):
            return self.access(words, operands, dtype)
        if words[0] == "mov" and len(operands) != 2:
            raise NotImplementedError(f"mov with {operands}")
        return self.write(operands[0], self.compute(words, operands[1:], dtype))

    def access(self, words: list[str], operands: list[str], dtype: np.dtype[Any]) -> None:
        where, *names = operands if words[0] == "st" else [operands[-1], *operands[:-1]]
        base, _, offset = where.strip("[]").partition("+")
        addresses = self.read(base, TYPES["s32" if "shared" in words else "s64"]).astype(np.int64)
        addresses += int(offset or 0)
        if "shared" in words:
            addresses += (
                self.shared.ctypes.data + self.block[self.lanes].astype(int) * self.kernel.shared_bytes
            )
        size = dtype.itemsize * len(names)
        if (addresses % size).any():
            raise ValueError(f"{'.'.join(words)} at a misaligned address")
        lowest = int(addresses.min())
        reach = ctypes.c_uint8 * (int(addresses.max()) - lowest + size)
        memory = np.frombuffer(memoryview(reach.from_address(lowest)), dtype)
        for i, name in enumerate(names):
            index = (addresses - lowest) // dtype.itemsize + i
            if words[0] == "st":
                memory[index] = self.read(name, dtype)
            else:
                self.write(name, memory[index])

    def compute(self, words: list[str], operands: list[str], dtype: np.dtype[Any]) -> Array:
        name, values = words[0], [self.read(operand, dtype) for operand in operands]
        if name in PLAIN:
            return PLAIN[name](*values)
        if name == "cvt" and (dtype.kind != "f" or TYPES[words[-2]].kind == "f"):
            return values[0].astype(TYPES[words[-2]])
        if name == "selp":
            return np.where(self.read(operands[2], TYPES["pred"]), values[0], values[1])
        if name == "setp" and len(values) == 2:
            holds: Array = COMPARISONS[words[1][:2]](*values)
            unordered = np.isnan(values[0]) | np.isnan(values[1])
            return holds | unordered if words[1].endswith("u") else holds & ~unordered
        if name in ("shl", "shr"):
            # Like PTX, NumPy lets a shift past the width drop every bit.
            by = np.minimum(self.read(operands[1], TYPES["u32"]), 64).astype(dtype)
            return np.asarray(values[0] << by if name == "shl" else values[0] >> by)
        if name in ("mul", "mad"):
            return self.product(words, operands, dtype)
        if name in ("div", "rem") and dtype.kind != "i":
            divide = operator.truediv if dtype.kind == "f" else operator.floordiv
            return np.asarray((operator.mod if name == "rem" else divide)(*values))
        if words == ["prmt", "b32"]:
            both = values[0].astype(np.uint64) | values[1].astype(np.uint64) << np.uint64(32)
            if not (values[2] & 0x8888).any():
                picked = [(both >> (values[2] >> 4 * i & 7) * 8 & 255) << 8 * i for i in range(4)]
                return np.asarray(np.bitwise_or.reduce(picked), dtype)
        raise NotImplementedError(".".join(words))

    def product(self, words: list[str], operands: list[str], dtype: np.dtype[Any]) -> Array:
        first, second = (self.read(operand, dtype) for operand in operands[:2])
        if "hi" in words:
            return np.asarray(first.astype(object) * second.astype(object) >> 8 * dtype.itemsize, dtype)
        if "wide" in words:
            dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        result = first.astype(dtype) * second.astype(dtype)
        return np.asarray(result + self.read(operands[2], dtype) if words[0] == "mad" else result)
