"""Compares whole models with PyTorch's and transformers': models.py BUILD_FOLDER [GPT2 [LLAMA]]

The MLP, the CNN and the GPT train for 20 steps from the same weights and batches. Then the gpt2
example's logits are set against those of DistilGPT-2, and the llama example's tokens against those
of SmolLM2. A model is downloaded if no folder is named.
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

STEPS = 20
TOLERANCE = 1e-3
README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def fashion_batches() -> tuple[Any, Any]:
    def read(name: str, header: int) -> Any:
        path = Path("/usr/share/datasets/fashion-mnist") / f"train-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16)[: STEPS * 128 * 784].reshape(STEPS, 128, 1, 28, 28)
    labels = read("labels-idx1", 8)[: STEPS * 128].reshape(STEPS, 128)
    return ((images / 255 - 0.286) / 0.353).astype(np.float32), labels.astype(np.int64)


def text_batches() -> tuple[Any, Any]:
    text = np.frombuffer(README.encode(), np.uint8).astype(np.int64)
    starts = np.random.default_rng(0).integers(0, len(text) - 129, (STEPS, 16, 1))
    return text[starts + np.arange(128)], text[starts + np.arange(1, 129)]


def make_model(kind: str, folder: Path) -> nn.Module:
    if kind == "gpt":
        model = GPT2LMHeadModel(
            GPT2Config(
                vocab_size=256,
                n_positions=128,
                n_embd=128,
                n_layer=4,
                n_head=4,
                bos_token_id=0,
                eos_token_id=0,
            )
        ).eval()
        model.save_pretrained(folder)
        return model
    if kind == "mlp":
        layers = [nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128)]
    else:
        layers = []
        for inputs, outputs in [(1, 16), (16, 32)]:
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
            layers += [nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), nn.Linear(32 * 7 * 7, 128)]
    model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(128, 10))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model


def loss_difference(build: Path, kind: str, folder: Path) -> float:
    torch.manual_seed(0)
    model = make_model(kind, folder)
    x, y = text_batches() if kind == "gpt" else fashion_batches()
    np.savez(folder / "batches.npz", x=x, y=y)
    # At 1e-3 the GPT's loss spikes on some texts, and then even PyTorch is 1e-2 from its float64.
    rate = 3e-4 if kind == "gpt" else 1e-3
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    losses = []
    for inputs, labels in zip(torch.tensor(x), torch.tensor(y), strict=True):
        optimizer.zero_grad()
        scores = model(inputs).logits.flatten(0, 1) if kind == "gpt" else model(inputs)
        loss = nn.functional.cross_entropy(scores, labels.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    command = [build / "tests/train", kind, folder, str(rate)]
    ours = subprocess.check_output(command, text=True).split()
    return float(np.abs(np.array(ours, dtype=float) - losses).max())


def logit_difference(build: Path, source: str, folder: Path) -> float:
    ids = AutoTokenizer.from_pretrained(source)(README, return_tensors="pt").input_ids[:, :256]
    np.save(folder / "ids.npy", ids.numpy())
    files = ["--tokens", folder / "ids.npy", "--logits", folder / "logits.npy"]
    subprocess.check_output([build / "examples/gpt2", "--model", source, *files])
    with torch.no_grad():
        theirs = GPT2LMHeadModel.from_pretrained(source).eval()(ids).logits.numpy()
    return float(np.abs(np.load(folder / "logits.npy") - theirs).max())


TEXTS = [
    "The capital of France is",
    "It's 12,345.6  km\n\n\taway \u2014 na\u00efve \u6771\u4eac"
    " \U0001f642 I'LL<|im_end|> x\u00b2  ",
]


def llama_agrees(build: Path, source: str) -> bool:
    """Whether the ids of each text, and 40 greedy tokens after them, are the same in float32."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    command = [build / "examples/llama", "--model", source, "--dtype", "float32", "--ids"]
    for text in TEXTS:
        ids = tokenizer(text, return_tensors="pt").input_ids
        theirs = model.generate(ids, max_new_tokens=40, do_sample=False)[0].tolist()
        if theirs[-1] == model.config.eos_token_id:
            theirs.pop()
        ours = subprocess.check_output([*command, "--temperature", "0", "--length", "40", text])
        if [int(each) for each in ours.split()] != theirs:
            return False
    return True


def main() -> int:
    build = Path(sys.argv[1])
    wanted = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    source = (
        sys.argv[2]
        if len(sys.argv) > 2
        else snapshot_download("distilbert/distilgpt2", allow_patterns=wanted)
    )
    with tempfile.TemporaryDirectory() as name:
        found = {
            f"{kind} loss": loss_difference(build, kind, Path(name))
            for kind in ["mlp", "cnn", "gpt"]
        }
        found["GPT-2 logits"] = logit_difference(build, source, Path(name))
    for what, difference in found.items():
        print(f"{what}: largest difference {difference:.1e}")
    llama = (
        sys.argv[3]
        if len(sys.argv) > 3
        else snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    )
    agrees = llama_agrees(build, llama)
    print("Llama's ids and greedy tokens:", "the same" if agrees else "different")
    return 0 if agrees and all(difference <= TOLERANCE for difference in found.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
