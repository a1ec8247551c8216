"""examples/mlp.cpp in PyTorch, to compare time and accuracy: mlp_pytorch.py [DATA_FOLDER]"""

import gzip
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

EPOCHS, BATCH = 10, 128


def load(folder: Path, part: str) -> tuple[Any, Any]:
    def payload(name: str, header: int) -> Any:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

    pixels = payload("images-idx3", 16).reshape(-1, 784)
    return (pixels / 255 - 0.286) / 0.353, payload("labels-idx1", 8).long()


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    images, labels = load(folder, "train")
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for indices in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            scores = net(images.index_select(0, indices))
            nn.functional.cross_entropy(scores, labels[indices]).backward()
            optimizer.step()
            schedule.step()
    print(f"{EPOCHS} epochs in {time.perf_counter() - start:.1f} s")
    images, labels = load(folder, "t10k")
    print(f"test accuracy {(net(images).argmax(1) == labels).float().mean():.4f}")


if __name__ == "__main__":
    main()
