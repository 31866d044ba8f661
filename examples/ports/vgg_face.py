"""VGG-Face, written by hand. It takes RGB images less their average, channels first.

`python vgg_face.py vgg-face.mat vgg_face.pth` loads and checks it with `irgraph.port`, which needs
no rules.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

DEPTHS = (2, 2, 3, 3, 3)


class VGGFace(nn.Module):
    def __init__(self, widths=(64, 128, 256, 512, 512), hidden=4096, classes=2622):
        super().__init__()
        channels = 3
        for stage, (depth, width) in enumerate(zip(DEPTHS, widths, strict=True), start=1):
            for layer in range(1, depth + 1):
                self.add_module(f"conv{stage}_{layer}", nn.Conv2d(channels, width, 3, padding=1))
                channels = width
        self.fc6 = nn.Linear(channels * 7 * 7, hidden)
        self.fc7 = nn.Linear(hidden, hidden)
        self.fc8 = nn.Linear(hidden, classes)

    def forward(self, x):
        """The logits, and the results of the five pools."""
        pools = []
        for stage, depth in enumerate(DEPTHS, start=1):
            for layer in range(1, depth + 1):
                x = F.relu(self.get_submodule(f"conv{stage}_{layer}")(x))
            pools.append(x := F.max_pool2d(x, 2))
        x = F.dropout(F.relu(self.fc6(x.flatten(1))), training=self.training)
        x = F.dropout(F.relu(self.fc7(x)), training=self.training)
        return self.fc8(x), pools


def port(path, module):
    import irgraph

    outputs = ["prob", "pool1", "pool2", "pool3", "pool4", "pool5"]
    image = 50 * torch.randn(1, 3, 224, 224)
    return irgraph.port(path, into=module, example_inputs=image, outputs=outputs)


if __name__ == "__main__":
    model = VGGFace()
    print(port(sys.argv[1], model))
    torch.save(model.state_dict(), sys.argv[2])
