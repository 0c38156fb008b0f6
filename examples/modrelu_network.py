"""Train a complex network with modReLU to undo a radio amplifier's distortion of 16-QAM symbols."""

import comparison
import torch

import torch_phi as phi

SYMBOLS, WIDTH = 32768, 24


def transmit(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Symbols as received and as sent. The amplifier saturates, and turns strong signals further."""
    sent = torch.view_as_complex(torch.randint(4, (count, 1, 2)) * 2 / 3 - 1)
    power = sent.abs().square()
    return sent / (1 + 0.2 * power) * torch.exp(0.45j * power) + 0.03 * torch.randn_like(sent), sent


def plain_modrelu(z: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.polar(torch.relu(z.abs() + bias), z.angle())


class Network(torch.nn.Module):
    def __init__(self, activation) -> None:
        super().__init__()
        sizes = [(1, WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*size, bias=False, dtype=torch.complex64) for size in sizes)
        self.biases = torch.nn.Parameter(-0.3 * torch.rand(2, WIDTH))
        self.activation = activation

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        for layer, bias in zip(self.layers, self.biases, strict=False):
            z = self.activation(layer(z), bias)
        return self.layers[-1](z)


def solve(name: str, steps: int) -> tuple:
    torch.manual_seed(0)
    network = Network(phi.modrelu if name == "torch_phi" else plain_modrelu)
    received, sent = transmit(SYMBOLS)

    def loss() -> torch.Tensor:
        return torch.view_as_real(network(received) - sent).square().mean()

    losses = comparison.minimise(name, loss, network.parameters(), 0.01, steps)
    unseen = transmit(2000)[0]
    return losses, unseen.numpy(), network(unseen).detach().numpy()


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    args = comparison.arguments(__doc__, "modrelu_network.png", 200)
    results = {name: solve(name, args.steps) for name in comparison.VARIANTS}
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
    for panel, title, points in zip(axes, ("Received", "Corrected"), results["torch_phi"][1:], strict=False):
        panel.scatter(points.real, points.imag, s=2)
        panel.set(title=title, xlabel="in phase", ylabel="quadrature", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect=1)
    comparison.plot_losses(axes[2], results)
    figure.savefig(args.plot, dpi=80)
    print(f"saved {args.plot}")
