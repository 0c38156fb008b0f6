"""Train other projects' layers for a few steps with and without `phi.enable()`, and compare the gradients.

Needs `pip install --no-deps complextorch torchcvnn auraloss`, and `pip install scipy`.
"""

import copy
from collections.abc import Callable

import auraloss
import complextorch.nn
import torch
import torchcvnn.nn

import torch_phi as phi


def gradient(model: torch.nn.Module, loss: Callable) -> torch.Tensor:
    """Take one step of gradient descent, and return the gradient as one real vector."""
    model.zero_grad()
    loss(model).backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()
    return torch.cat([p.grad.flatten().view(torch.float32) for p in model.parameters() if p.grad is not None])


def compare(name: str, model: torch.nn.Module, loss: Callable) -> None:
    twin = copy.deepcopy(model)
    pairs = [(gradient(model, loss), gradient(twin, phi.enable()(loss))) for _ in range(4)]
    worst = max((ours - theirs).norm() / theirs.norm() for theirs, ours in pairs)
    print(f"{name:30} relative difference {worst:.1e}")
    assert worst < 1e-4


if __name__ == "__main__":
    torch.manual_seed(0)
    noisy, clean = torch.randn(2, 4, 1, 8000)
    stft_loss = auraloss.freq.MultiResolutionSTFTLoss(w_phs=1.0, w_lin_mag=1.0)
    compare("auraloss", torch.nn.Conv1d(1, 1, 9, padding=4), lambda model: stft_loss(model(noisy), clean))
    z = torch.randn(8, 2, 16, 16, dtype=torch.complex64)
    for package, activations in [
        (complextorch.nn, ["modReLU", "CVCardiod", "CVSigLog", "CVPolarTanh", "CVPolarSquash", "CVPolarLog", "zReLU"]),
        (torchcvnn.nn, ["modReLU", "Cardioid", "zReLU", "zAbsReLU", "zLeakyReLU", "Mod"]),
    ]:
        for name in activations:
            layers = [complextorch.nn.Conv2d(2, 4, 3), torchcvnn.nn.BatchNorm2d(4), getattr(package, name)()]
            compare(f"{package.__name__}.{name}", torch.nn.Sequential(*layers), lambda m: (m(z) - 0.3).abs().mean())
