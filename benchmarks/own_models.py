"""Time a whole training step of unmodified torch models, plain and under `phi.enable()`."""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path

import torch
from timing import side_by_side
from torch import Tensor, nn

import torch_phi as phi

Model = tuple[Callable[[], Tensor], list[Tensor]]  # the loss, and the parameters


def convolutional(modrelu: Callable[[Tensor, Tensor], Tensor]) -> Model:
    layers = nn.ModuleList(
        nn.Conv1d(a, b, 5, padding=2, dtype=torch.complex64) for a, b in [(1, 16), (16, 16), (16, 16)]
    )
    biases = nn.Parameter(torch.full((3, 16, 1), -0.05))
    signal = torch.randn(32, 1, 1024, dtype=torch.complex64)

    def loss() -> Tensor:
        z = signal
        for layer, bias in zip(layers, biases, strict=True):
            z = modrelu(layer(z), bias)
        return (z.mean(1, keepdim=True) - signal).abs().mean()

    return loss, [*layers.parameters(), biases]


def speech() -> Model:
    network = nn.Sequential(
        nn.Conv1d(257, 128, 3, padding=1), nn.ReLU(), nn.Conv1d(128, 257, 3, padding=1), nn.Sigmoid()
    )
    noisy, clean = torch.randn(2, 8, 32000)

    def compressed(audio: Tensor) -> tuple[Tensor, Tensor]:
        z = torch.stft(audio, 512, 128, window=torch.hann_window(512), return_complex=True)
        return z.abs() ** 0.3, z.angle()

    def loss() -> Tensor:
        (size, phase), (wanted, wanted_phase) = compressed(noisy), compressed(clean)
        size = size * network(size)
        distance = (torch.polar(size, phase) - torch.polar(wanted, wanted_phase)).abs()
        return (size - wanted).square().mean() + distance.mean()

    return loss, list(network.parameters())


def hologram() -> Model:
    phase, target = nn.Parameter(torch.rand(768, 768)), torch.rand(768, 768)
    transfer = torch.randn(768, 768, dtype=torch.complex64).sgn()

    def loss() -> Tensor:
        field = torch.fft.ifft2(torch.fft.fft2(torch.exp(1j * phase)) * transfer)
        return (field.abs() - target).square().mean()

    return loss, [phase]


def mri() -> Model:
    image, mask = torch.randn(4, 320, 320, dtype=torch.complex64), torch.rand(320) < 0.4
    data, thresholds = torch.fft.fft2(image, norm="ortho") * mask, nn.Parameter(torch.full((5,), 0.05))

    def loss() -> Tensor:
        z = torch.fft.ifft2(data, norm="ortho")
        for threshold in thresholds:
            z = z - torch.fft.ifft2(torch.fft.fft2(z, norm="ortho") * mask - data, norm="ortho")
            z = z.sgn() * torch.relu(z.abs() - threshold)
        return (z - image).abs().mean()

    return loss, [thresholds]


def unrelated() -> Model:
    network = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True), 2)
    tokens, labels = torch.randn(32, 64, 128), torch.randint(128, (32,))
    return lambda: nn.functional.cross_entropy(network(tokens).mean(1), labels), list(network.parameters())


MODELS = {
    "complex Conv1d, modReLU through polar": lambda: convolutional(
        lambda z, b: torch.polar((z.abs() + b).relu(), z.angle())
    ),
    "complex Conv1d, modReLU through sgn": lambda: convolutional(lambda z, b: (z.abs() + b).relu() * z.sgn()),
    "STFT speech enhancer": speech,
    "phase hologram": hologram,
    "unrolled MRI soft-thresholding": mri,
    "transformer, with none of our ops": unrelated,
}


def measure(build: Callable[[], Model]) -> dict[str, float]:
    torch.manual_seed(0)
    loss, parameters = build()
    optimizer = torch.optim.SGD(parameters, 1e-6)
    torch.testing.assert_close(
        *(torch.autograd.grad(f(), parameters) for f in (loss, phi.enable()(loss))), rtol=1e-3, atol=1e-5
    )

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return side_by_side({"torch eager": step, "torch_phi": phi.enable()(step)}, rounds=25)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, help="write the times, in milliseconds, to this CSV file")
    args, rows = parser.parse_args(), [["model", "torch eager", "torch_phi"]]
    for name, build in MODELS.items():
        plain, ours = (1e3 * time for time in measure(build).values())
        print(f"{name:40} torch {plain:7.2f} ms   enable() {ours:7.2f} ms   {plain / ours:.2f}x", flush=True)
        rows.append([name, f"{plain:.4g}", f"{ours:.4g}"])
    if args.save:
        with args.save.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
