"""What is compiled in place of code that we cannot compile: parts of the standard library and of PyTorch."""
