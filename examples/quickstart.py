"""Train a small speech denoiser on zero-padded audio, as plain torch and with `phi.compile`.

The loss compares compressed magnitudes and phases, with no epsilon. Padding makes whole STFT frames exactly
zero, and there torch's gradients are NaN.
"""

import time

import torch

import torch_phi as phi

STEPS, FFT = 30, 512


def spectrum(audio: torch.Tensor) -> torch.Tensor:
    return torch.stft(audio, FFT, FFT // 4, window=torch.hann_window(FFT), return_complex=True)


def clips() -> tuple[torch.Tensor, torch.Tensor]:
    """The spectra of 8 voiced clips of different lengths, padded to 2 s: with hiss, and clean."""
    seconds = torch.arange(32000) / 16000
    harmonics = torch.arange(1, 9)[:, None, None] * torch.linspace(110, 240, 8)[:, None]
    spoken = seconds < torch.linspace(1, 2, 8)[:, None]
    clean = torch.sin(2 * torch.pi * harmonics * seconds).mean(0) * spoken
    return spectrum(clean + 0.1 * torch.randn_like(clean) * spoken), spectrum(clean)


def compressed(z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    magnitude = z.abs() ** 0.3
    return magnitude, torch.polar(magnitude, z.angle())


def spectral_loss(gain: torch.Tensor, noisy: torch.Tensor, clean: torch.Tensor) -> torch.Tensor:
    (magnitude, estimate), (target_magnitude, target) = compressed(gain * noisy), compressed(clean)
    return (magnitude - target_magnitude).square().mean() + (estimate - target).abs().square().mean()


def train(name: str, loss_function) -> None:
    torch.manual_seed(0)
    noisy, clean = clips()
    gain = torch.ones(FFT // 2 + 1, 1, dtype=torch.complex64, requires_grad=True)
    optimizer = torch.optim.Adam([gain], lr=0.03)
    losses, times, bad = [], [], 0
    for _ in range(STEPS):
        started = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_function(gain, noisy, clean)
        loss.backward()
        broken = int((~gain.grad.isfinite()).sum())
        if not broken:  # as a gradient scaler would
            optimizer.step()
        times.append(time.perf_counter() - started)
        losses.append(loss.item())
        bad += broken
    print(
        f"{name:11}  non-finite gradients: {bad:4} of {STEPS * gain.numel()}"
        f"  loss: {losses[0]:.3f} -> {losses[-1]:.3f}  time per step: {1e3 * sorted(times)[STEPS // 2]:.1f} ms"
    )


if __name__ == "__main__":
    train("torch", spectral_loss)
    train("phi.compile", phi.compile(spectral_loss))  # the one line
