"""Compares optimizers, clipping and schedules with PyTorch's, step by step in float64:

optimizers.py build/tests/io/optimizers_probe
"""

import json
import math
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

Case = dict[str, Any]
GROUPS: dict[str, list[list[dict[str, Any]]]] = {
    "SGD": [
        [{}],
        [dict(momentum=0.9, dampening=0.2, weight_decay=0.1), dict(momentum=0.5, nesterov=True)],
    ],
    "Adam": [[{}], [dict(lr=0.1, betas=(0.5, 0.8), eps=0.01), dict(weight_decay=0.1)]],
    "AdamW": [[{}], [dict(lr=0.1, weight_decay=0.3), dict(lr=0.02, weight_decay=0)]],
    "RMSprop": [
        [{}],
        [dict(centered=True, alpha=0.9), dict(momentum=0.8, weight_decay=0.1, eps=0.01)],
        [dict(centered=True, momentum=0.5)],
    ],
}
WARM_UP = ("LinearLR", dict(start_factor=0.1, total_iters=4))
SCHEDULES: list[list[tuple[str, dict[str, Any]]]] = [
    [],
    [("StepLR", dict(step_size=7))],
    [("CosineAnnealingLR", dict(T_max=12, eta_min=1e-4))],
    [("LinearLR", {})],
    [WARM_UP, ("CosineAnnealingLR", dict(T_max=16))],
    [WARM_UP, ("StepLR", dict(step_size=3, gamma=0.5))],
]


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)

    def case(
        kind: str, groups: Any, schedules: Any = (), clip: Any = None, steps: int = 20
    ) -> Case:
        x, y = random.uniform(-1.5, 1.5, size=(2, 3)).tolist()
        return dict(kind=kind, groups=groups, schedules=schedules, clip=clip, steps=steps, x=x, y=y)

    for kind, choices in GROUPS.items():
        for groups in choices:
            yield from (case(kind, groups, schedules) for schedules in SCHEDULES)
            yield from (case(kind, groups, clip=clip) for clip in [2, 1, 3.5, "largest", "value"])
    for _ in range(10):
        yield case("LBFGS", [dict(lr=0.2, max_iter=4)], steps=3)
        yield case("LBFGS", [dict(line_search_fn="strong_wolfe")], steps=1)
        for lr, max_iter in [(1, 1), (1, 5), (0.001, 8), (30, 8)]:
            options = dict(lr=lr, max_iter=max_iter, history_size=3, line_search_fn="strong_wolfe")
            yield case("LBFGS", [options], steps=3)


def torch_path(case: Case) -> list[Any]:
    x, y = (torch.tensor(case[name], dtype=torch.float64, requires_grad=True) for name in "xy")
    members = [[x, y]] if len(case["groups"]) == 1 else [[x], [y]]
    groups = [dict(each, params=own) for each, own in zip(case["groups"], members, strict=True)]
    kind = getattr(torch.optim, case["kind"])
    optimizer = kind([x, y], **case["groups"][0]) if len(groups) == 1 else kind(groups)
    schedulers = torch.optim.lr_scheduler
    parts = [getattr(schedulers, name)(optimizer, **each) for name, each in case["schedules"]]
    if len(parts) == 2:
        parts = [schedulers.SequentialLR(optimizer, parts, [4])]

    def closure() -> Any:
        optimizer.zero_grad()
        loss = ((1 - x) ** 2 + 10 * (y - x * x) ** 2).sum()
        torch.autograd.backward(loss)
        if case["clip"] == "value":
            torch.nn.utils.clip_grad_value_([x, y], 2)
        elif case["clip"]:
            norm_type = math.inf if case["clip"] == "largest" else case["clip"]
            torch.nn.utils.clip_grad_norm_([x, y], 2, norm_type)
        return loss.detach()

    path = []
    for _ in range(case["steps"]):
        optimizer.step(closure)
        for part in parts:
            part.step()
        path.append([x.tolist(), y.tolist()])
    return path


def main() -> None:
    every = list(cases())
    paths = json.loads(subprocess.check_output(sys.argv[1], input=json.dumps(every), text=True))
    worst: dict[str, float] = {}
    failures = []
    for case, path in zip(every, paths, strict=True):
        error = float(np.abs(np.array(path, dtype=float) - torch_path(case)).max())
        worst[case["kind"]] = max(error, worst.get(case["kind"], 0))
        if not error < (1e-7 if case["kind"] == "LBFGS" else 1e-12):
            failures.append(f"off by {error:.1e}: {case}")
    print(f"{len(every) - len(failures)} of {len(every)} runs agree. Largest differences:")
    print(", ".join(f"{kind} {error:.0e}" for kind, error in worst.items()))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
