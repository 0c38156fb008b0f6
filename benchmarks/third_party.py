"""A training step for each of eight published packages, with their code unedited, on synthetic data.

Several pin other versions of torch, so install them without their dependencies:

    pip install -e ".[models]" && pip install --no-deps -r benchmarks/packages.txt
"""

import importlib
import math
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
import torch._dynamo  # it looks for optional packages, so it must not meet the placeholders
import torch.nn.functional as F
from torch import Tensor, nn

Model = tuple[Callable[[], Tensor], list[Tensor]]  # the loss, and the parameters

# For files, plots and metrics, which no step uses.
_UNUSED = "aotools configmypy cv2 encodec huggingface_hub joblib librosa pesq plotly plyfile skimage src torchaudio "
_UNUSED += "torchmetrics torchvision wandb zencfg"


class _Anything(type):
    """A class that may be subclassed, called or asked for any attribute."""

    def __getattr__(cls, name: str) -> Any:
        return cls if not name.startswith("__") else object.__getattribute__(cls, name)


class _Placeholders(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in _UNUSED.split() else None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> type:
            if name.startswith("__"):
                raise AttributeError(name)
            return _Anything(name, (), {"__init__": lambda *args, **kwargs: None})

        module.__getattr__ = attribute


def imported(name: str) -> Any:
    sys.meta_path.append(finder := _Placeholders())
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path.remove(finder)


def _phantom(side: int) -> Tensor:
    """A textured disc on a black ground."""
    line = torch.linspace(-1, 1, side)
    texture = 0.6 + 0.4 * torch.outer(torch.cos(7 * line), torch.sin(9 * line))
    return texture * (line[:, None] ** 2 + line**2 < 0.6)


def _coils(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth complex sensitivities."""
    return torch.complex(*F.interpolate(torch.randn(2, count, 4, 4), size, mode="bicubic"))


def auraloss() -> Model:
    """A waveform CNN under the multi-resolution STFT loss, on 8 clips of 2 s, one of them padded with silence."""
    orders, seconds = torch.arange(1, 9)[:, None, None, None], torch.arange(32000) / 16000
    voice = (torch.sin(2 * math.pi * 140 * orders * seconds + 6 * torch.rand(8, 8, 1, 1)) / orders).sum(0) / 10
    clean = voice + 0.003 * torch.randn_like(voice)
    noisy = clean + 0.03 * torch.randn_like(voice)
    clean[-1, :, 21333:] = noisy[-1, :, 21333:] = 0
    layers = [nn.Conv1d(a, b, 15, padding=7, bias=False) for a, b in ((1, 16), (16, 1))]
    network, criterion = (
        nn.Sequential(layers[0], nn.Tanh(), layers[1]),
        imported("auraloss").freq.MultiResolutionSTFTLoss(),
    )
    return lambda: criterion(noisy + network(noisy), clean), list(network.parameters())


def fastmri() -> Model:
    """E2E-VarNet with two cascades and the SSIM loss, on 15 coils of 320 x 192 at 4x acceleration."""
    package = imported("fastmri")
    images = torch.view_as_real(_phantom(320)[:, 64:256] * _coils(15, (320, 192)))[None]
    kspace = package.fft2c(images + 0.01 * torch.randn_like(images))
    target, columns = package.rss_complex(package.ifft2c(kspace), dim=1)[:, None], torch.arange(192)
    mask = ((columns % 4 == 0) | ((columns - 95.5).abs() < 8)).view(1, 1, 1, -1, 1)
    network, ssim, measured = imported("fastmri.models").VarNet(num_cascades=2), package.SSIMLoss(), kspace * mask
    return lambda: ssim(network(measured, mask, 16)[:, None], target, target.max()[None]), list(network.parameters())


def torchkbnufft() -> Model:
    """Three unrolled Toeplitz steps with a small CNN and a complex L1 loss, on 8 coils of 192 x 192 and 48 spokes."""
    package = imported("torchkbnufft")
    spokes = torch.polar(torch.ones(48, 1), 1.9416 * torch.arange(48.0)[:, None]) * torch.linspace(
        -math.pi, math.pi, 384
    )
    kernel = package.calc_toeplitz_kernel(
        torch.view_as_real(spokes).view(-1, 2).T.contiguous(), (192, 192), norm="ortho"
    )
    toeplitz, maps, truth = package.ToepNufft(), _coils(8, (192, 192))[None] / 8, _phantom(192)[None, None] + 0j
    network = nn.Sequential(nn.Conv2d(2, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 2, 3, padding=1))
    rate, adjoint = nn.Parameter(torch.tensor(0.05)), toeplitz(truth, kernel, smaps=maps, norm="ortho")

    def loss() -> Tensor:
        image = adjoint
        for _ in range(3):
            image = image + torch.complex(*network(torch.cat([image.real, image.imag], 1)).split(1, 1))
            image = image - rate * (toeplitz(image, kernel, smaps=maps, norm="ortho") - adjoint)
        return F.l1_loss(image, truth)

    return loss, [rate, *network.parameters()]


def deepinv() -> Model:
    """Ptychography under the amplitude loss, with 25 probes of 256 x 256."""
    package, size = imported("deepinv"), (1, 256, 256)
    retrieval = package.physics.phase_retrieval
    probe, shifts = retrieval.build_probe(size, probe_radius=40), retrieval.generate_shifts(size, 25, fov=170)
    physics = package.physics.Ptychography(size, probe=probe, shifts=shifts, device=torch.get_default_device())
    measured, fidelity = physics(torch.exp(1j * _phantom(256))[None, None]), package.optim.AmplitudeLoss()
    guess = nn.Parameter(1 + 0.1 * torch.randn(1, *size, dtype=torch.complex64))
    return lambda: fidelity(guess, measured, physics).sum(), [guess]


def odak() -> Model:
    """A step of its hologram optimiser: 512 x 512 phases, propagated on a padded grid of 1024 x 1024."""
    wave, phase, target = imported("odak.learn.wave"), nn.Parameter(torch.randn(512, 512)), _phantom(512)

    def loss() -> Tensor:
        image = wave.propagate_beam(
            wave.generate_complex_field(1.0, phase), wave.wavenumber(515e-9), 0.05, 8e-6, 515e-9
        )
        return F.mse_loss(wave.calculate_amplitude(image) ** 2, target)

    return loss, [phase]


def neuraloperator() -> Model:
    """A complex FNO of width 32 under the relative L2 loss, on 4 fields of 64 x 64."""
    package, (fields, targets) = imported("neuralop"), torch.randn(2, 4, 1, 64, 64, dtype=torch.complex64)
    network, criterion = package.FNO((16, 16), 1, 1, 32, complex_data=True), package.LpLoss(d=2)

    def loss() -> Tensor:
        return criterion(*(torch.cat([z.real, z.imag], 1) for z in (network(fields), targets)))

    return loss, list(network.parameters())


def _classifier(layers: list[nn.Module], shape: tuple[int, ...], classes: int, filled: int) -> Model:
    signals, labels = torch.randn(shape, dtype=torch.complex64), torch.randint(classes, shape[:1])
    signals[..., filled:] = 0
    network = nn.Sequential(*layers)
    return lambda: F.cross_entropy(network(signals), labels), list(network.parameters())


def torchcvnn() -> Model:
    """A classifier of complex convolutions, modReLU and Cardioid, on 16 padded images of 64 x 64."""
    own = imported("torchcvnn.nn")
    a, b, c = (
        nn.Conv2d(*pair, 3, padding=1, bias=False, dtype=torch.complex64) for pair in ((1, 16), (16, 16), (16, 32))
    )
    layers = [
        a,
        own.modReLU(),
        b,
        own.modReLU(),
        own.AvgPool2d(2, 2),
        c,
        own.Cardioid(),
        own.AvgPool2d(2, 2),
        nn.Flatten(),
    ]
    return _classifier([*layers, nn.Linear(8192, 10, dtype=torch.complex64), own.Mod()], (16, 1, 64, 64), 10, 48)


def complextorch() -> Model:
    """A modulation classifier with complex batch norm, modReLU and polar tanh, on 32 padded bursts of 1024 samples."""
    own = imported("complextorch.nn")
    layers = [own.Conv1d(1, 32, 7, padding=3), own.BatchNorm1d(32), own.modReLU(-0.1, learnable=True)]
    layers += [own.Conv1d(32, 32, 7, stride=2, padding=3), own.BatchNorm1d(32), own.CVPolarTanh()]
    layers += [own.AdaptiveAvgPool1d(1), nn.Flatten(), own.Linear(32, 11), own.Mod()]
    return _classifier(layers, (32, 1, 1024), 11, 800)


MODELS = {
    build.__name__: build
    for build in (auraloss, complextorch, deepinv, fastmri, neuraloperator, odak, torchcvnn, torchkbnufft)
}
