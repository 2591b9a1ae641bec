"""Where arrays live and the kernels that move them."""
