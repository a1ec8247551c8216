"""Runs Spool's registered ops through the program that probe.cpp builds."""

import subprocess
from typing import Any, NamedTuple

import numpy as np


class Array(NamedTuple):
    """Spool's name for a dtype, and values that it holds exactly."""

    dtype: str
    values: Any


def result_gradient(shape: tuple[int, ...]) -> Any:
    """What the probe starts backward from."""
    return (np.arange(np.prod(shape, dtype=int)) % 3 + 1).reshape(shape)


class Probe:
    def __init__(self, program: str) -> None:
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.ops = self.process.stdout.readline().split()

    def call(self, name: str, inputs: list[Array], attributes: dict[str, float]) -> list[Array]:
        """The result, then any gradients. Spool's errors become ValueError."""
        words = [name, len(attributes), *(w for k, v in attributes.items() for w in (k, float(v)))]
        words.append(len(inputs))
        for dtype, x in inputs:
            words += [dtype, x.ndim, *x.shape, *x.astype(complex).ravel().view(float).tolist()]
        print(*words, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if line.startswith("error"):
            raise ValueError(line[6:].strip())
        results = []
        for dtype, rank, *rest in map(str.split, line.split(";")):
            values = np.array(rest[int(rank) :], dtype=float).view(complex)
            results.append(Array(dtype, values.reshape([int(n) for n in rest[: int(rank)]])))
        return results
