"""Stand-ins that record what happens to them, importable by worker processes."""

from torch import nn


class Spy(nn.Linear):
    """A linear network that keeps every batch that it is trained on."""

    def __init__(self):
        super().__init__(3, 2)
        self.seen = []

    def forward(self, X):
        if self.training:
            self.seen.append(X.numpy(force=True).copy())
        return super().forward(X)
