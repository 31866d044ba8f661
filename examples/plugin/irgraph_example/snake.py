"""The Snake activation: an op that every target can compile, and its Keras converter."""

from dataclasses import dataclass

from irgraph import Builder, KerasLayer, Op, Value, keras_layer, ops


@dataclass(frozen=True)
class Snake(Op):
    """x + sin(frequency * x)^2 / frequency."""

    x: Value
    frequency: float = 1.0

    def decompose(self, b: Builder) -> Value:
        wave = b.emit(ops.Sin(b.mul(self.x, self.frequency)))
        return b.add(self.x, b.div(b.mul(wave, wave), self.frequency))


@keras_layer("Snake")
def convert_snake(layer: KerasLayer, x: Value) -> Value:
    return layer.b.emit(Snake(x, layer.config["frequency"]))
