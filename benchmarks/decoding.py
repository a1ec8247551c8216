"""Greedy decoding against transformers: decoding.py BUILD_FOLDER MODEL_FOLDER

The two take turns. Each rate leaves out the prompt, and is the median of five runs.
"""

import subprocess
import sys
import time
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "Once upon a time, in a small village by the sea,"
LENGTH = 64


def pytorch_rate(model: Any, ids: torch.Tensor) -> float:
    """A bare loop, which is faster than `generate`."""
    times, cache = [], None
    with torch.inference_mode():
        for _ in range(LENGTH):
            step = model(ids, past_key_values=cache, use_cache=True)
            ids, cache = step.logits[:, -1:].argmax(-1), step.past_key_values
            times.append(time.perf_counter())
    return (LENGTH - 1) / (times[-1] - times[0])


def spool_rate(build: str, folder: str, dtype: str) -> float:
    options = ["--dtype", dtype, "--temperature", "0", "--length", str(LENGTH), "--device", "cpu"]
    command = [f"{build}/examples/llama", "--model", folder, *options, PROMPT]
    return float(subprocess.run(command, capture_output=True, check=True).stderr.split()[-2])


def main() -> None:
    build, folder = sys.argv[1:]
    ids = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    for dtype in ["float32", "bfloat16"]:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
        rates = [(spool_rate(build, folder, dtype), pytorch_rate(model, ids)) for _ in range(5)]
        ours, theirs = (median(each) for each in zip(*rates, strict=True))
        print(f"{dtype}: Spool {ours:.1f} tokens/s, PyTorch {theirs:.1f}, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
