"""The shapes in a pickled `state_dict`, read from its opcodes. Nothing is imported or called."""

from __future__ import annotations

import pickletools
from typing import IO, Any, NamedTuple, TypeAlias

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")


class _Tensor(NamedTuple):
    shape: tuple[int, ...]


def pickled_shapes(stream: IO[bytes]) -> Shapes:
    """For the stream's next pickle. A malformed one raises the usual built-in errors."""
    top = _outline(stream)
    if not isinstance(top, dict):
        return {}
    inner = next((top[key] for key in _WRAPPER_KEYS if isinstance(top.get(key), dict)), top)
    return {name: item.shape for name, item in inner.items() if isinstance(item, _Tensor)}


def _outline(stream: IO[bytes]) -> object:
    """The pickle's strings, numbers, tuples, dicts and tensors. Other objects are None."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, object] = {}
    for opcode, argument, _ in pickletools.genops(stream):
        name = opcode.name
        if name == "STOP":
            break
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        else:
            before = opcode.stack_before
            if pickletools.markobject in before:
                start = marks.pop() - before.index(pickletools.markobject)
            else:
                start = len(stack) - len(before)
            operands, stack[start:] = stack[start:], []
            stack += [_result(name, argument, operands)] * len(opcode.stack_after)
    return stack[-1]


def _result(opcode: str, argument: object, operands: list[Any]) -> object:
    if "TUPLE" in opcode:
        return tuple(operands)
    match opcode, operands:
        case ("EMPTY_DICT", _) | ("REDUCE", ["collections OrderedDict", _]):
            return {}
        case "SETITEM" | "SETITEMS", [dict() as target, *items]:
            pairs = zip(items[::2], items[1::2], strict=True)
            target.update((key, item) for key, item in pairs if isinstance(key, str))
            return target
        case "STACK_GLOBAL", [str() as module, str() as function]:
            return f"{module} {function}"
        case "BUILD", [target, _]:
            return target
        case "REDUCE", ["torch._utils _rebuild_parameter", [tensor, *_]]:
            return tensor
        case "REDUCE", [str() as function, [_, _, tuple() as shape, *_]]:
            is_tensor = function.startswith("torch._utils _rebuild_tensor")
            return _Tensor(shape) if is_tensor and all(type(n) is int for n in shape) else None
    return argument
