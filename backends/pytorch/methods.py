"""From the flat statements to the methods of the model and of each model nested in it."""

from __future__ import annotations

import builtins
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from irgraph.backends.pytorch.modules import ModuleClass
from irgraph.backends.pytorch.names import namespace, variable_name
from irgraph.backends.pytorch.program import PLACEHOLDER, TENSOR, Block, Program, Statement
from irgraph.backends.pytorch.syntax import call, is_primary

_GLOBALS = frozenset({"self", "torch", "nn", "l", *dir(builtins)} - {"input", "exit", "help"})
_LONGEST_NESTING = 60
_LONGEST_TUPLE_ANNOTATION = 4

_Placed = tuple[int, Block]


def write_methods(program: Program) -> None:
    """Give each class of the program's tree its methods."""
    _drop_unread(program)
    blocks = list(enumerate(block for block in program.blocks if block.statements))
    last_read = {name: at for at, block in blocks for s in block.statements for name in s.reads}
    last_read |= dict.fromkeys(program.outputs, len(blocks))

    def outline(scope: tuple[str, ...], blocks: Sequence[_Placed]) -> list[Statement]:
        statements: list[Statement] = []
        for inner, group in itertools.groupby(blocks, lambda at: at[1].scope[: len(scope) + 1]):
            if inner == scope:
                statements += [s for _, block in group for s in block.statements]
                continue
            child = program.tree.child(inner)
            for piece in _calls(list(group)):
                body = outline(inner, piece)
                defined = dict.fromkeys(target for s in body for target in s.targets)
                read = dict.fromkeys(name for s in body for name in s.reads if name not in defined)
                parameters = sorted(read, key=lambda v: program.variables[v].annotation != TENSOR)
                results = [name for name in defined if last_read.get(name, -1) > piece[-1][0]]
                method = _Method(program, parameters, body, results, named_inputs=False)
                function = f"self.{child.path[-1]}{_add_method(child, method.lines())}"
                statements.append(Statement(tuple(results), call(function, *parameters)))
        return statements

    forward = _Method(
        program, program.inputs, outline((), blocks), program.outputs, named_inputs=True
    )
    _add_method(program.tree.root, forward.lines())


def _add_method(owner: ModuleClass, lines: tuple[str, ...]) -> str:
    """How to call the method. A model that is used twice in the same way has one method."""
    if lines not in owner.methods:
        owner.methods[lines] = owner.attributes.claim("forward") if owner.methods else "forward"
    return f".{owner.methods[lines]}" if owner.methods[lines] != "forward" else ""


def _drop_unread(program: Program) -> None:
    reads = Counter(name for b in program.blocks for s in b.statements for name in s.reads)
    reads.update(program.outputs)
    for block in reversed(program.blocks):
        kept = []
        for statement in reversed(block.statements):
            is_needed = not statement.targets or any(reads[name] for name in statement.targets)
            # Under a header only sizes go, so that something is always left there.
            is_size = all(program.variables[name].annotation == "int" for name in statement.targets)
            if is_needed or statement.kind != "plain" or (statement.depth and not is_size):
                kept.append(statement)
            else:
                reads.subtract(statement.reads)
        block.statements = kept[::-1]


def _calls(blocks: list[_Placed]) -> list[list[_Placed]]:
    """Cut a nested model's statements where the same series of layers starts again."""
    layers = [list(run) for _, run in itertools.groupby(blocks, lambda at: at[1].origin)]
    origins = [run[0][1].origin for run in layers]
    period = next((at for at in range(1, len(origins)) if origins[at] == origins[0]), len(origins))
    if origins != origins[:period] * (len(origins) // period):
        return [blocks]
    starts = range(0, len(layers), period)
    return [[block for run in layers[at : at + period] for block in run] for at in starts]


class _Method:
    """Nests short expressions, and names the variables that remain."""

    def __init__(
        self,
        program: Program,
        parameters: Sequence[str],
        body: Sequence[Statement],
        results: Sequence[str],
        *,
        named_inputs: bool,
    ) -> None:
        self._variables = program.variables
        self._parameters, self._results = parameters, results
        statements = [*body, Statement((), ", ".join(results) or "()", kind="return")]
        self._reads = Counter(name for statement in statements for name in statement.reads)
        self._writes = Counter(name for statement in statements for name in statement.targets)
        self._statements = self._nested(statements)
        self._namespace = namespace([*_GLOBALS, *program.helpers])
        self._names: dict[str, str] = {}
        self._name_variables(named_inputs)

    def _feeds_only(self, names: Sequence[str], reader: Statement) -> bool:
        """Whether these are one tensor, which is never changed and no other statement reads."""
        if len(names) != 1 or self._variables[names[0]].annotation != TENSOR:
            return False
        (name,) = names
        return self._writes[name] <= 1 and 0 < self._reads[name] == reader.reads.count(name)

    def _passes_on(self, statement: Statement, following: Statement) -> bool:
        in_line = statement.kind == "plain" and statement.depth == following.depth
        return in_line and self._feeds_only(statement.targets, following)

    def _nested(self, statements: Sequence[Statement]) -> list[Statement]:
        """Write a layer and its activation on one line, as in `F.relu(self.dense(x))`."""
        merged: list[Statement] = []
        for statement in statements:
            if merged and self._passes_on(inner := merged[-1], statement):
                (target,) = inner.targets
                expression = statement.expression.replace(target, inner.expression)
                is_short = len(PLACEHOLDER.sub("x" * 8, expression)) <= _LONGEST_NESTING
                one_layer = inner.origin is not None and inner.origin == statement.origin
                fits = is_short and one_layer and is_primary(inner.expression)
                if self._reads[target] == 1 and (fits or statement.expression == target):
                    merged[-1] = replace(statement, expression=expression)
                    continue
            merged.append(statement)
        return merged

    def _name_variables(self, named_inputs: bool) -> None:
        """A tensor that goes straight to the next line is x; any other is named by its layer."""
        passing = [
            s.targets[0] for s, t in itertools.pairwise(self._statements) if self._passes_on(s, t)
        ]
        tensors = [name for name in self._parameters if self._variables[name].annotation == TENSOR]
        for name in self._parameters:
            hint = self._variables[name].hint if named_inputs or name not in tensors else "inputs"
            may_be_x = hint == "x" or not named_inputs
            if may_be_x and len(tensors) == 1 and self._feeds_only([name], self._statements[0]):
                passing.append(name)
            else:
                self._names[name] = self._namespace.claim(variable_name(hint))
        self._names |= dict.fromkeys(passing, self._namespace.claim("x"))
        for name in (name for statement in self._statements for name in statement.targets):
            if name not in self._names:
                hint = variable_name(self._variables[name].hint)
                self._names[name] = self._namespace.claim(hint) if self._reads[name] else "_"

    def lines(self) -> tuple[str, ...]:
        """The signature from the parameters on, then the body. A tab is one more indentation."""
        declared = (f"{self._names[v]}: {self._variables[v].annotation}" for v in self._parameters)
        signature = f"{call('', 'self', *declared)} -> {self._return_annotation()}:"
        return (signature, *map(self._line, self._statements))

    def _line(self, statement: Statement) -> str:
        targets, expression = ", ".join(statement.targets), statement.expression
        if statement.kind == "for":
            text = f"for {targets} in {expression}:"
        elif statement.kind in ("while", "if", "else"):
            text = f"{statement.kind} {expression}".rstrip() + ":"
        elif statement.kind == "return":
            text = f"return {expression}"
        else:
            text = f"{targets} = {expression}" if targets else expression
        return "\t" * statement.depth + PLACEHOLDER.sub(lambda m: self._names[m[0]], text)

    def _return_annotation(self) -> str:
        types = [
            self._variables[v].annotation if v in self._variables else TENSOR for v in self._results
        ]
        if len(types) > _LONGEST_TUPLE_ANNOTATION and set(types) == {TENSOR}:
            return f"tuple[{TENSOR}, ...]"
        return types[0] if len(types) == 1 else f"tuple[{', '.join(types) or '()'}]"
