"""From the source's names, which may hold anything, to Python identifiers."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from irgraph.backends.common.names import Namespace
from irgraph.ir.graph import Origin

MODULE_ATTRIBUTES = frozenset(
    """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu
    zero_grad code graph graph_module meta recompile
    """.split()  # noqa: SIM905
)
"""What `nn.Module` defines, and what `torch.export` adds to it."""

_LONGEST_ATTRIBUTE = 120
_LONGEST_VARIABLE = 32
_CALL_WRAPPERS = re.compile(r"(^|/)(Stateful)?PartitionedCall(?=/)")


@dataclass(frozen=True)
class Aliased(Origin):
    """A layer that has another name in the code."""

    alias: str = ""


def namespace(reserved: Iterable[str] = ()) -> Namespace:
    return Namespace([*reserved, *keyword.kwlist], first=2)


def identifier(text: str, fallback: str = "layer", longest: int = _LONGEST_ATTRIBUTE) -> str:
    """An ASCII identifier that starts with a letter. Of a long name, the end is kept."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain.removesuffix(":0")).strip("_")
    if len(name) > longest:
        name = re.sub(r"^[^_]*_[\d_]*(?=[^\d_])", "", name[-longest:])
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def variable_name(text: str) -> str:
    return identifier(text, "value", _LONGEST_VARIABLE).lower()


def class_name(text: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier(text, "block").split("_"))


def layer_name(origin: Origin) -> str:
    return origin.alias if isinstance(origin, Aliased) else _source_name(origin)


def _source_name(origin: Origin) -> str:
    """For the TensorFlow node "conv1/Conv2D", that is "conv1"."""
    name = _CALL_WRAPPERS.sub("", origin.name)
    folder, _, leaf = name.rpartition("/")
    return identifier(folder if folder.strip("/") and leaf == origin.kind else name)


def weight_suffix(weight: str, origin: Origin | None) -> str:
    """What a weight's name adds to its layer's: "query_kernel" for "attention/query/kernel:0"."""
    layer = _source_name(origin) if origin else ""
    parts = [identifier(part, "") for part in weight.split("/")]
    inside = parts[len(parts) - parts[::-1].index(layer) :] if layer in parts else parts[-1:]
    return "_".join(inside).removeprefix(layer).strip("_")


def quoted(text: str) -> str:
    """A string literal in plain ASCII."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'
