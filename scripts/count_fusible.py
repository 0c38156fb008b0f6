"""Count the pointwise functions and losses of eight packages that `phi.fuse` takes unedited, and check their results.

One counts as fused if torch computes nothing of the input's size in its forward pass. See benchmarks/third_party.py
for the packages.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import torch_phi as phi

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("benchmarks", "tests")]
from table import with_gradients, work
from third_party import imported

SHAPE = (4, 3, 16, 16)
INPUTS = {
    "z": lambda: torch.randn(SHAPE, dtype=torch.complex64),
    "x": lambda: torch.randn(SHAPE),
    "p": lambda: torch.rand(SHAPE) + 0.1,
    "2": lambda: torch.randn(*SHAPE, 2),
}
# Module: names, each with the letters of its inputs. A class is built with no arguments, or those in ARGUMENTS.
FUNCTIONS = {
    "auraloss.time": "ESRLoss:xx DCLoss:xx LogCoshLoss:xx SNRLoss:xx SISDRLoss:xx SDSDRLoss:xx",
    "auraloss.freq": "SpectralConvergenceLoss:pp STFTMagnitudeLoss:pp",
    "fastmri": "complex_mul:22 complex_conj:2 complex_abs:2 complex_abs_sq:2 rss:x rss_complex:2",
    "torchkbnufft": "absolute:2 absolute:z complex_mult:22 complex_mult:zz conj_complex_mult:22 conj_complex_mult:zz "
    "complex_sign:2 complex_sign:z imag_exp:x inner_product:22 inner_product:zz",
    "deepinv.optim.distance": "L2Distance:xx IndicatorL2Distance:xx PoissonLikelihoodDistance:pp L1Distance:xx "
    "AmplitudeLossDistance:pp LogPoissonLikelihoodDistance:pp",
    "deepinv.optim.prior": "Tikhonov:x L1Prior:x L12Prior:x",
    "deepinv.loss.metric.functional": "cal_mse:xx cal_mae:xx signal_noise_ratio:xx",
    "odak.learn.wave": "calculate_phase:z calculate_amplitude:z set_amplitude:zz generate_complex_field:px",
    "odak.learn.tools": "radial_basis_function:x wrapped_mean_squared_error:xx",
    "odak.learn.models.components": "gaussian:x swish:x normalization:x",
    "neuralop.layers.complex": "CGELU:z ctanh:z",
    "neuralop": "LpLoss:xx",
    "torchcvnn.nn": "CReLU:z CPReLU:z CELU:z CCELU:z CGELU:z CSigmoid:z CTanh:z zReLU:z zAbsReLU:z zLeakyReLU:z Mod:z "
    "modReLU:z Cardioid:z",
    "complextorch.nn": "CVSplitReLU:z CPReLU:z zAbsReLU:z zLeakyReLU:z GTReLU:z EquivariantPhaseReLU:z CVSigmoid:z "
    "zReLU:z CVCardiod:z CVSigLog:z Mod:z CVSplitTanh:z CVSplitSigmoid:z CVSplitAbs:z CVSplitELU:z CVSplitCELU:z "
    "CVSplitGELU:z CVPolarTanh:z CVPolarSquash:z CVPolarLog:z modReLU:z AdaptiveModReLU:z ComplexRatioMask:z "
    "PhaseSigmoid:z MagMinMaxNorm:z",
    "complextorch.nn.modules.loss": "SplitL1:zz SplitMSE:zz CVQuadError:zz MSELoss:zz "
    "CVFourthPowError:zz CVCauchyError:zz CVLogCoshError:zz CVLogError:zz HolographicReconstructionLoss:zz "
    "phase_smoothness:z",
}
ARGUMENTS = {"IndicatorL2Distance": (1.0,), "CVSplitReLU": (False,)}  # in place, torch cannot differentiate that one
ARGUMENTS |= dict.fromkeys(["GTReLU", "EquivariantPhaseReLU", "AdaptiveModReLU"], (3,))


def candidates() -> Iterator[tuple[str, Callable, list[torch.Tensor]]]:
    for module, entries in FUNCTIONS.items():
        for name, letters in (entry.split(":") for entry in entries.split()):
            found = getattr(imported(module), name)
            function = found(*ARGUMENTS.get(name, ())) if isinstance(found, type) else found
            yield f"{module}.{name}({letters})", function, [INPUTS[letter]() for letter in letters]


def obstacle(function: Callable, inputs: list[torch.Tensor]) -> str:
    """What keeps the function from being fused whole, or an empty string."""
    fused = phi.fuse(function)
    try:
        if function(*[x.clone().requires_grad_() for x in inputs]).requires_grad:
            pair = (with_gradients(f, *inputs) for f in (fused, function))
            torch.testing.assert_close(*pair, rtol=1e-3, atol=1e-4, equal_nan=True)
    except NotImplementedError as refusal:
        return str(refusal)
    return ", ".join(dict.fromkeys(work(fused, *inputs, least=inputs[0].numel() // 4)[1]))


if __name__ == "__main__":
    torch.manual_seed(0)
    obstacles = {name: obstacle(function, inputs) for name, function, inputs in candidates()}
    print("\n".join(f"{name}: {reason}" for name, reason in obstacles.items() if reason))
    print(f"{list(obstacles.values()).count('')} of {len(obstacles)} fuse whole")
