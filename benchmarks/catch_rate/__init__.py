"""How many wrong kernels each way of testing catches, and how many right ones it fails."""
