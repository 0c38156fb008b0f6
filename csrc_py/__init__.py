"""The kernels of torch_phi: formulas, and one back end per target. Nothing here uses autograd."""
