import pytest

from irgraph import registry

NETWORK = """irgraph-ir 1
graph net(%image: f32[N:n,H:h,W:w,C:3]) {
  %0: f32[3,2,3,4] = constant(random) from conv (Conv2D)
  %conv = conv(%image, %0, layout=NHWC, weight_layout=HWIO, strides=[1,1], dilations=[1,1],
               pads=same) from conv (Conv2D)
  %1: f32[4] = constant(random) from norm (BatchNormalization)
  %2: f32[4] = constant(positive) from norm (BatchNormalization)
  %norm = batch_norm(%conv, mean=%1, variance=%2, axis=3, epsilon=0.001)
      from norm (BatchNormalization)
  %relu = relu(%norm) from relu (ReLU)
  %3: f32[1,1,4,5] = constant(random) from head > mix (Conv2D)
  %head/mix = conv(%relu, %3, layout=NHWC, weight_layout=HWIO, strides=[1,1], dilations=[1,1])
      from head > mix (Conv2D)
  %head/squash = tanh(%head/mix) from head > squash (Activation)
  %out = softplus(%head/squash) from out (Activation)
  return %out
}
"""


@pytest.fixture
def network(tmp_path):
    """A small convolutional network with free sizes, as an .ir file."""
    path = tmp_path / "network.ir"
    path.write_text(NETWORK)
    return path


@pytest.fixture(autouse=True)
def _own_registrations(monkeypatch):
    for table in (registry.FRONTENDS, registry.PASSES, registry.BACKENDS):
        monkeypatch.setattr(table, "_registered", dict(table._registered))
