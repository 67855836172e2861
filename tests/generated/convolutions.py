"""Draw the layers of a small convolutional network, from every listed torch function."""

import torch
from torch import nn

from .layers import batch_norm, linear, randomised

# Each takes and gives (rows, channels, *sides), in one dimension or two.
CALLS = {
    "add": lambda x: x + 0.5,
    "cat": lambda x: torch.cat([x, -x], dim=1),
    "clone": lambda x: x.clone().relu_(),
    "concat": lambda x: torch.concat([x, x[..., :1]], dim=-1),
    "detach": lambda x: x.detach(),
    "div": lambda x: x / -3,
    "double": lambda x: x.double().to(x.dtype),
    "float": lambda x: x.float().type(x.dtype),
    "getitem": lambda x: x[..., ::2],
    "mean": lambda x: x.mean(dim=-1, keepdim=True),
    "mul": lambda x: x * torch.linspace(-2, 1, x.shape[-1]),
    "pad": lambda x: nn.functional.pad(x, (1, 0)),
    "permute": lambda x: x.permute(0, *range(2, x.ndim), 1).contiguous(),
    "reshape": lambda x: x.reshape(len(x), 1, -1, *x.shape[3:]),
    "rsub": lambda x: 1 - x,
    "squeeze": lambda x: x.unsqueeze(1).squeeze(1),
    "sub": lambda x: x - x.relu(),
    "transpose": lambda x: x.transpose(1, -1),
    "view": lambda x: x.contiguous().view(len(x), -1, *x.shape[2:][::-1]),
}
# What a dense layer in front makes of the few columns that a table has.
IMAGES = [None, (1, 6), (2, 4), (1, 3, 3), (1, 4, 3), (2, 2, 3)]
BLOCKS = ["pool", "pool", "skip", "skip", "call", "call", "call", "norm", "dropout"]
PADDINGS = ["zeros", "zeros", "zeros", "replicate", "reflect", "circular"]
POOLING_OPTIONS = {
    "Max": ("dilation", [1, 2]),
    "Avg": ("count_include_pad", [True, False]),
}


class Call(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        return CALLS[self.name](x)

    def extra_repr(self):
        return self.name


class Skip(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Product(nn.Module):
    """A dense layer, spelt as a product of matrices."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width, 3))

    def forward(self, x):
        return x @ self.weight


def draw_convolutions(draw, rng, width):
    """Return layers from flat rows to flat rows, and the width of what they give."""
    image = draw.pick("image", IMAGES)
    layers = [linear(rng, width, torch.Size(image).numel())] if image else []
    shape = image or draw.pick("columns", [(1, width), (1, 1, width), (1, width, 1)])
    layers.append(nn.Unflatten(1, shape))
    count = draw.pick("blocks", [1, 2, 3, 4])
    kinds = ["convolution", *(draw.pick(f"{i}/kind", BLOCKS) for i in range(count))]
    for i, kind in enumerate(kinds):
        block = _block(draw.within(f"block {i}"), rng, kind, shape)
        try:
            shape = nn.Sequential(*block).eval()(torch.zeros(2, *shape)).shape[1:]
        except RuntimeError:
            continue  # The window is larger than the image.
        layers += block
    layers, width = [*layers, nn.Flatten()], torch.Size(shape).numel()
    if draw.chance("product", 0.15):
        return [*layers, randomised(Product(width), rng)], 3
    return layers, width


def _block(draw, rng, kind, shape):
    n_channels, n_axes = shape[0], len(shape) - 1
    relu = [nn.ReLU()] * (not draw.chance("no relu", 0.3))
    if kind == "convolution":
        return [_convolution(draw, rng, shape), *relu]
    if kind == "skip":
        return [Skip(_convolution(draw, rng, shape, keeps_shape=True), *relu)]
    if kind == "pool":
        return [_pooling(draw, n_axes)]
    if kind == "norm":
        moments = rng.normal(size=n_channels), rng.lognormal(size=n_channels)
        return [batch_norm(draw, rng, *moments, n_axes)]
    if kind == "dropout":
        return [getattr(nn, f"Dropout{n_axes}d")(0.3)]
    return [Call(draw.pick("call", CALLS))]


def _convolution(draw, rng, shape, keeps_shape=False):
    n_outputs = shape[0] if keeps_shape else draw.pick("channels", [2, 1])
    padding = (
        "same" if keeps_shape else draw.pick("padding", [1, 1, "same", 0, "valid"])
    )
    layer = nn.utils.skip_init(
        getattr(nn, f"Conv{len(shape) - 1}d"),
        shape[0],
        n_outputs,
        draw.pick("kernel", [2, 2, 3, 1]),
        stride=1 if padding == "same" else draw.pick("stride", [1, 1, 2]),
        padding=padding,
        dilation=draw.pick("dilation", [1, 1, 1, 2]),
        groups=n_outputs if n_outputs == shape[0] and draw.chance("groups", 0.4) else 1,
        bias=not draw.chance("no bias", 0.2),
        padding_mode=draw.pick("mode", PADDINGS),
    )
    return randomised(layer, rng)


def _pooling(draw, n_axes):
    name = draw.pick("pooling", ["Max", "Avg", "AdaptiveMax", "AdaptiveAvg"])
    kind = getattr(nn, f"{name}Pool{n_axes}d")
    if "Adaptive" in name:
        return kind(draw.pick("size", [2, 1, 3]))
    key, values = POOLING_OPTIONS[name]
    return kind(
        draw.pick("window", [2, 2, 3]),
        stride=draw.pick("stride", [None, 1]),
        padding=draw.pick("padding", [0, 1]),
        ceil_mode=draw.chance("ceil", 0.4),
        **{key: draw.pick(key, values)},
    )
