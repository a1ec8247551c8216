"""The compiling peers' side of the benchmarks: python_peers.py PEER DEVICE.

It speaks the protocol of serve.hpp, and lists no workloads if the peer is not installed.
"""

import importlib.util
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

Run = Callable[[], Any]
Workloads = dict[str, Callable[[], Run]]


def gate(lib: Any, x: Any, y: Any, z: Any) -> Any:
    h = lib.where((x > y) & (z < 0.5), lib.maximum(x * y, z), lib.minimum(x + y, z))
    return (h * h + x * 0.5).sum()


def gelu_chain(lib: Any, x: Any) -> Any:
    return (0.5 * x * (1 + lib.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))).sum()


def chains(device: str, prepare: Callable[[Any, int, int], Run]) -> Workloads:
    large = {"16M": 16 << 20} if device == "cpu" else {"64M": 64 << 20}
    sizes = {"4K": 4 << 10, "256K": 256 << 10} | large
    return {
        f"chain/{function.__name__} {label}": partial(prepare, function, arity, size)
        for function, arity in [(gate, 3), (gelu_chain, 1)]
        for label, size in sizes.items()
    }


def torch_peer(device: str) -> tuple[Workloads, Callable[[Any], None]]:
    import torch

    def compiled(function: Any, arity: int, size: int) -> Run:
        inputs = [torch.randn(size, device=device, requires_grad=True) for _ in range(arity)]
        loss = torch.compile(partial(function, torch), dynamic=False)

        def run() -> None:
            for tensor in inputs:
                tensor.grad = None
            loss(*inputs).backward()

        return run

    def graphed_mlp() -> Run:
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        net = torch.nn.Sequential(
            linear(784, 256), relu(), linear(256, 128), relu(), linear(128, 10)
        ).to(device)
        optimizer = torch.optim.Adam(net.parameters(), fused=True, capturable=True)
        x = torch.randn(128, 784, device=device)
        labels = torch.randint(10, (128,), device=device)

        def step() -> None:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x), labels).backward()
            optimizer.step()

        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        # The graph holds only addresses, and `step` holds the tensors behind them.
        return lambda: (graph.replay(), step)

    workloads = chains(device, compiled)
    if device == "cpu":
        return workloads, lambda _: None
    return workloads | {"model/mlp_step": graphed_mlp}, lambda _: torch.cuda.synchronize()


def jax_peer(device: str) -> tuple[Workloads, Callable[[Any], None]]:
    import jax

    target = jax.devices("cpu" if device == "cpu" else "gpu")[0]

    def jitted(function: Any, arity: int, size: int) -> Run:
        inputs = [jax.random.normal(jax.random.key(i), (size,)) for i in range(arity)]
        both = jax.jit(jax.value_and_grad(partial(function, jax.numpy), range(arity)))
        return partial(both, *jax.device_put(inputs, target))

    return chains(device, jitted), jax.block_until_ready


def serve(workloads: Workloads, wait: Callable[[Any], None]) -> None:
    def seconds_of_batch(run: Run, iterations: int) -> float:
        start = time.perf_counter()
        for _ in range(iterations):
            result = run()
        wait(result)
        return time.perf_counter() - start

    print(*workloads, "", sep="\n", flush=True)
    current = None
    for line in sys.stdin:
        if line != current:
            current, run, iterations = line, workloads[line.strip()](), 1
            seconds_of_batch(run, 2)
            while seconds_of_batch(run, iterations) < 0.02:
                iterations *= 2
        print(seconds_of_batch(run, iterations) * 1e6 / iterations, flush=True)


if __name__ == "__main__":
    peer, device = sys.argv[1:]
    if importlib.util.find_spec(peer):
        serve(*{"torch": torch_peer, "jax": jax_peer}[peer](device))
