"""What the driver expects of a frontend and of a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from irgraph.errors import Refusal, UnsupportedError, UsageError
from irgraph.ir.graph import Graph
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.options import LoadOptions
from irgraph.transform.rewriting import Pass, RuleFunction


@dataclass(frozen=True)
class ModelInfo:
    """What can be told about a model without compiling it. Mappings go from name to type."""

    format: str
    written_by: str = ""
    signatures: Sequence[str] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    training_switches: Sequence[str] = ()
    parameter_count: int | None = None
    unsupported: Sequence[Refusal] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Reference(Protocol):
    """A model, running on the framework that it was written for."""

    @property
    def description(self) -> str:
        """The framework and its version."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of the lifted graph, for its inputs."""

    def intermediates(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        """The numbers for as many of these `Value.name`s as the framework can give."""


class Frontend(ABC):
    """Lifts one family of models into the IR. A `model` is a `Path` or a live object."""

    @abstractmethod
    def recognises(self, model: object) -> bool:
        """Whether this is the frontend's kind of model, judged quickly and by content."""

    @abstractmethod
    def load(self, model: Any, options: LoadOptions) -> Graph:
        """The model as it stands in the source. Names every unsupported layer in one error."""

    def describe(self, model: Any, options: LoadOptions) -> ModelInfo:
        from irgraph.ops import Constant

        graph = self.load(model, options)
        weights = {node.op.data for node in graph.walk() if isinstance(node.op, Constant)}
        outputs = zip(graph.output_names, graph.outputs, strict=True)
        return ModelInfo(
            format=type(self).__name__.removesuffix("Frontend"),
            inputs={value.name: str(value.type) for value in graph.inputs},
            outputs={name: str(value.type) for name, value in outputs},
            parameter_count=sum(tensor.size for tensor in weights),
            metadata=graph.metadata,
        )

    def files(self, path: Path) -> Iterable[Path]:
        """What else belongs to the model or the weights at `path`, and so is never overwritten."""
        return ()

    def stored_weights(self, model: Any) -> Mapping[str, Tensor]:
        """The tensors by their stored names, for a file that has no graph."""
        raise UnsupportedError(
            f"{model} has no weights that can be read without its graph; give the whole model"
        )

    def weighted_parts(self, model: Any, options: LoadOptions) -> Iterable[LoadOptions]:
        """Ever narrower cuts of a model that still hold all its layers with weights."""
        return ()

    def _load_with_gaps(self, model: Any, options: LoadOptions) -> Graph | None:
        """The layers with weights, and a `Gap` for whatever between them cannot be compiled."""
        return None

    def reference(self, model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
        """The source of `graph` on its own framework, if that is here and can open it safely."""
        return None


class Artifact(ABC):
    """A compiled model. Its public attributes are also those of the `Result`."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write the model, whole or not at all."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs on the target's real runtime, for inputs that are known to fit."""


@dataclass(frozen=True, kw_only=True)
class Backend(ABC):
    """Writes the IR in one target format. Its fields are the target's options."""

    precisions: ClassVar[tuple[str, ...]] = ("source", "float32")
    """What `precision` may be on this target."""

    optimize: bool = True
    precision: str = "source"
    """With "float32", a half-precision model takes, computes and gives float32."""

    def __post_init__(self) -> None:
        if self.precision not in self.precisions:
            choices = " or ".join(self.precisions)
            raise UsageError(f"on this target the precision is {choices}, not {self.precision!r}")

    @abstractmethod
    def objection(self, op: Op) -> str | None:
        """Why `emit` cannot write this op, or None if it can."""

    def lowerings(self) -> Iterable[RuleFunction]:
        """Rules for ops with an objection, tried before the op's own decomposition."""
        return ()

    def pipeline(self) -> Sequence[Pass]:
        """The passes that prepare a lifted graph for `emit`."""
        from irgraph.passes import standard_pipeline

        return standard_pipeline(self)

    @abstractmethod
    def emit(self, graph: Graph) -> Artifact:
        """The artifact for a graph with no objection left. It does not change the graph."""
