import runpy

import numpy as np
import torch

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops
from tests.support.numerics import assert_close


def test_gradients_reach_weights_that_meet_only_constants_first(tmp_path):
    numbers, graph = np.random.default_rng(0), Graph()
    b = Builder(graph, origin=irgraph.Origin("norm"))
    x = graph.add_input("x", TensorType(DType.F32, (2, 3, 4)))

    def weight(name, *shape):
        return b.constant(numbers.uniform(0.5, 1.5, shape), DType.F32, name)

    gain = b.mul(b.emit(ops.Rsqrt(weight("moving_variance", 4))), weight("gamma", 4))
    shift = b.sub(weight("beta", 4), b.mul(weight("moving_mean", 4), gain))
    positions = b.emit(ops.Gather(weight("table", 7, 4), b.emit(ops.Range(3))))
    graph.set_outputs({"y": b.add(b.add(b.mul(x, gain), shift), positions)})

    irgraph.compile(graph, "pytorch").save(tmp_path)
    module = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    data = numbers.normal(size=(2, 3, 4)).astype(np.float32)
    y = module(torch.from_numpy(data))
    assert_close([y.detach().numpy()], irgraph.evaluate(graph, data))
    y.square().sum().backward()
    trained = [tuple(p.shape) for p in module.parameters() if p.grad.abs().sum() > 0]
    assert sorted(trained) == [(4,), (4,), (7, 4)]
