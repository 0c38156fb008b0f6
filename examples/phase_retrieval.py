"""Recover an image, stored as the phase of a wave, from the magnitudes of its coded diffraction patterns."""

import comparison
import torch

import torch_phi as phi

SIDE, MASKS = 384, 6


def picture() -> torch.Tensor:
    """Petals, rings and a ramp, as phases from 0 to 2 radians."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    radius, bearing = torch.hypot(x, y), torch.atan2(y, x)
    petals = radius < 0.6 + 0.22 * torch.cos(6 * bearing)
    return torch.where(petals, 1.5 + 0.5 * torch.cos(30 * radius), 0.3 * (x + 1))


def illuminate(phase: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    return masks * torch.exp(1j * phase)


def misfit(field: torch.Tensor, measured: torch.Tensor) -> torch.Tensor:
    """The squared distance from a field to the nearest one that has the measured magnitudes."""
    return (field - torch.polar(measured, field.angle())).abs().square()


def solve(name: str, steps: int) -> tuple:
    torch.manual_seed(0)
    masks = torch.randn(MASKS, SIDE, SIDE, dtype=torch.complex64).sgn()
    measured = torch.fft.fft2(illuminate(picture(), masks), norm="ortho").abs()
    wave, error = (phi.fuse(f) if name == "torch_phi" else f for f in (illuminate, misfit))
    phase = torch.zeros(SIDE, SIDE, requires_grad=True)

    def loss() -> torch.Tensor:
        return error(torch.fft.fft2(wave(phase, masks), norm="ortho"), measured).mean()

    losses = comparison.minimise(name, loss, [phase], 0.05, steps)
    offset = torch.exp(1j * (phase.detach() - picture())).mean().angle()  # no magnitude reveals a constant phase
    return losses, torch.exp(1j * (phase.detach() - offset)).angle().numpy(), measured[0].numpy()


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    args = comparison.arguments(__doc__, "phase_retrieval.png", 150)
    results = {name: solve(name, args.steps) for name in comparison.VARIANTS}
    _, recovered, pattern = results["torch_phi"]
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.1), layout="constrained")
    panels = {"True phase": picture(), f"One of {MASKS} measurements": pattern, "Recovered phase": recovered}
    for panel, (title, image) in zip(axes, panels.items(), strict=False):
        panel.imshow(image, vmin=0, vmax=2)
        panel.set(title=title, xticks=[], yticks=[])
    comparison.plot_losses(axes[3], results)
    figure.savefig(args.plot, dpi=70)
    print(f"saved {args.plot}")
