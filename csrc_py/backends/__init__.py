"""One package for each way to run a call: LLVM on the CPU, Triton on CUDA, and plain torch calls."""
