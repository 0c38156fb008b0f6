"""Small models in plain torch, for cases that the third-party ones do not cover."""

from collections.abc import Callable

import numpy as np
import torch
from third_party import Model
from torch import Tensor, nn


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

    def in_jax() -> Callable[[], list]:
        import jax
        import jax.numpy as jnp

        def jax_loss(phase: jax.Array, transfer: jax.Array, target: jax.Array) -> jax.Array:
            field = jnp.fft.ifft2(jnp.fft.fft2(jnp.exp(1j * phase)) * transfer)
            return jnp.square(jnp.abs(field) - target).mean()

        gradient, arrays = (
            jax.jit(jax.grad(jax_loss)),
            [jnp.array(x.numpy(force=True)) for x in (phase, transfer, target)],
        )
        return lambda: [np.asarray(gradient(*arrays))]

    loss.in_jax = in_jax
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


def large() -> Model:
    """Activations of 16 and 32 MiB that stay alive until backward."""
    signal, gains = torch.randn(64, 1 << 16, dtype=torch.complex64), nn.Parameter(torch.ones(4, 1 << 16))

    def loss() -> Tensor:
        z = signal
        for gain in gains:
            z = torch.fft.fft(z * torch.sigmoid(z.abs() * gain), norm="ortho")
        return z.abs().mean()

    return loss, [gains]


def unrelated() -> Model:
    network = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True), 2)
    tokens, labels = torch.randn(32, 64, 128), torch.randint(128, (32,))
    return lambda: nn.functional.cross_entropy(network(tokens).mean(1), labels), list(network.parameters())


MODELS = {
    "complex Conv1d, modReLU through polar": lambda: convolutional(
        lambda z, b: torch.polar((z.abs() + b).relu(), z.angle())
    ),
    "STFT speech enhancer": speech,
    "phase hologram": hologram,
    "unrolled MRI soft-thresholding": mri,
    "gated FFT layers, large activations": large,
    "transformer, with none of our ops": unrelated,
}
