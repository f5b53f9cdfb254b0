"""What is compiled in place of PyTorch's optimizers, so that a whole training step is one plan."""
