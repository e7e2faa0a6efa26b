"""Tensors that are no buffers, over NumPy arrays."""


class Tensor:
    """Offers its memory through DLPack alone, as PyTorch does."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()
