"""Where a model runs: compiled for the CPU, or as tensors on a device."""
