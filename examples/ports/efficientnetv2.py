"""EfficientNetV2-S, written by hand. It takes RGB images in [-1, 1], channels first."""

import torch.nn.functional as F
from torch import nn

# Blocks, expansion, stride and channels. The first three stages are fused.
STAGES = [
    (2, 1, 1, 24),
    (4, 4, 2, 48),
    (4, 4, 2, 64),
    (6, 4, 2, 128),
    (9, 6, 1, 160),
    (15, 6, 2, 256),
]


class Unit(nn.Module):
    def __init__(self, inputs, outputs, size=1, stride=1, groups=1, activation=True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)
        self.act = nn.SiLU() if activation else nn.Identity()

    def forward(self, x):
        # TensorFlow's "same" padding puts the odd cell at the end.
        size, stride = self.conv.kernel_size[0], self.conv.stride[0]
        rows, columns = (max(size - (n % stride or stride), 0) for n in x.shape[2:])
        x = F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
        return self.act(self.bn(self.conv(x)))


class SqueezeExcite(nn.Module):
    def __init__(self, channels, squeezed):
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x):
        squeezed = F.silu(self.conv_reduce(x.mean((2, 3), keepdim=True)))
        return x * self.conv_expand(squeezed).sigmoid()


class Block(nn.Sequential):
    def __init__(self, inputs, outputs, expansion, stride, fused):
        super().__init__()
        self.residual = inputs == outputs and stride == 1
        wide = inputs * expansion
        if expansion == 1:
            self.project_conv = Unit(inputs, outputs, 3, stride)
            return
        if fused:
            self.expand_conv = Unit(inputs, wide, 3, stride)
        else:
            self.expand_conv = Unit(inputs, wide)
            self.dwconv = Unit(wide, wide, 3, stride, groups=wide)
            self.se = SqueezeExcite(wide, inputs // 4)
        self.project_conv = Unit(wide, outputs, activation=False)

    def forward(self, x):
        y = super().forward(x)
        return x + y if self.residual else y


class Head(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.project_conv = Unit(inputs, 1280)
        self.classifier = nn.Linear(1280, classes)

    def forward(self, x):
        return self.classifier(self.project_conv(x).mean((2, 3)))


class EfficientNetV2S(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.stem = Unit(3, channels := 24, 3, 2)
        self.blocks = nn.Sequential()
        for stage, (count, expansion, stride, outputs) in enumerate(STAGES):
            for step in [stride] + [1] * (count - 1):
                self.blocks.append(Block(channels, outputs, expansion, step, fused=stage < 3))
                channels = outputs
        self.head = Head(channels, classes)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))
