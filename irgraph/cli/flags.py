"""The flags that several commands share. Each becomes the keyword of the same meaning."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from irgraph.errors import UsageError

Model = Annotated[
    Path, typer.Argument(help="A model file or folder, or an .ir file.", readable=False)
]
Tolerance = Annotated[
    float | None,
    typer.Option(help="Verify, allowing this share of an output's largest magnitude as error."),
]
Target = Annotated[str, typer.Option("--target", "-t", help="caffe2, onnx or pytorch.")]


def _option(flag: str, metavar: str | None, text: str, panel: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_source = functools.partial(_option, panel="Source")
_target = functools.partial(_option, panel="Target")


def _load_keywords(
    weights: Annotated[
        Path | None, _source("--weights", "FILE", "The weights for an architecture file.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _source(
            "--input",
            "NAME[=1,?,?,3]",
            "Select an input; ? or a word is a free size. With a dtype: ids=int32\\[1,?].",
        ),
    ] = None,
    outputs: Annotated[list[str] | None, _source("--output", "NAME", "Select an output.")] = None,
    consts: Annotated[
        list[str] | None, _source("--const", "NAME=VALUE", "Bind an input to a JSON value.")
    ] = None,
    signature: Annotated[
        str | None, _source("--signature", "KEY", "The signature of a SavedModel.")
    ] = None,
    tags: Annotated[list[str] | None, _source("--tag", "TAG", "A tag of a SavedModel.")] = None,
    kv_cache: Annotated[
        bool, _source("--kv-cache", None, "KerasHub: one decode step, with its key-value cache.")
    ] = False,
    moving_averages: Annotated[
        bool | None,
        _source(
            "--moving-averages/--no-moving-averages", None, "A checkpoint's averaged (EMA) weights."
        ),
    ] = None,
    plugins: Annotated[
        list[str] | None,
        _source("--plugin", "FILE_OR_MODULE", "Import your own converters, passes or stages."),
    ] = None,
) -> dict[str, Any]:
    return {
        "weights": weights,
        "inputs": inputs or None,
        "outputs": outputs,
        "consts": dict(map(_parse_const, consts or ())),
        "signature": signature,
        "tags": tags,
        "kv_cache": kv_cache,
        "moving_averages": moving_averages,
        "plugins": plugins or (),
    }


def _target_keywords(
    io_layout: Annotated[
        str,
        _target("--io-layout", "source|channels_first", "The order of images and sequences."),
    ] = "source",
    level: Annotated[
        int, _target("-O", "0|1", "-O0 does only what the target needs; -O1 is the default.")
    ] = 1,
    passes: Annotated[
        str | None,
        _target("--passes", "LIST", "a,b is the whole pipeline; +a, +a:after=b and -a edit it."),
    ] = None,
    opset: Annotated[int | None, _target("--opset", "N", "ONNX: the operator set.")] = None,
    precision: Annotated[
        str | None,
        _target("--precision", "TYPE", "float32, for a model that has less. ONNX: float16, int8."),
    ] = None,
    calibration: Annotated[
        Path | None, _target("--calibration", "FILE.npz", "int8: typical inputs, such as 100.")
    ] = None,
    max_error: Annotated[
        float | None,
        _target("--max-error", "X", "int8: keep layers in float until the error is at most X."),
    ] = None,
    keep_float: Annotated[
        list[str] | None, _target("--keep-float", "PATTERN", "int8: layers that stay in float.")
    ] = None,
    reference_rounding: Annotated[
        bool,
        _target("--reference-rounding", None, "ONNX: round as TFLite's reference kernels do."),
    ] = False,
    signed_weights: Annotated[
        bool,
        _target("--signed-weights", None, "ONNX: keep int8 weights signed; x86 then needs VNNI."),
    ] = False,
    engine: Annotated[
        str | None, _target("--engine", "plain|nnpack|ideep", "Caffe2: the convolution engine.")
    ] = None,
    fold: Annotated[
        bool, _target("--fold", None, "PyTorch: the folded inference form, not the trainable one.")
    ] = False,
    blocks: Annotated[
        bool, _target("--blocks", None, "PyTorch: write each repeated block as one class.")
    ] = False,
) -> dict[str, Any]:
    if level not in (0, 1):
        raise UsageError("the optimisation level is -O0 or -O1")
    chosen = {"opset": opset, "precision": precision, "engine": engine, "fold": fold or None}
    chosen |= {"blocks": blocks or None, "reference_rounding": reference_rounding or None}
    chosen |= {"signed_weights": signed_weights or None}
    int8 = {"calibration": calibration, "max_error": max_error, "keep_float": keep_float or None}
    given = {name: value for name, value in (chosen | int8).items() if value is not None}
    return {"io_layout": io_layout, "optimize": level > 0, "passes": passes, **given}


def _parse_const(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        parsed = json.loads(value.lower())
    except ValueError:
        name = ""
    if not name:
        raise UsageError(f"--const {text}: expected NAME=JSON, as in is_training=false")
    return name, parsed


Command = Callable[..., None]


def _flag_group(
    parameter: str, collect: Callable[..., dict[str, Any]]
) -> Callable[[Command], Command]:
    """A decorator that swaps a command's `parameter` for the flags of `collect`."""

    def decorate(command: Command) -> Command:
        flags = inspect.signature(collect, eval_str=True).parameters
        own = inspect.signature(command, eval_str=True).parameters

        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            keywords = collect(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **{parameter: keywords})

        merged = [p.replace(kind=p.KEYWORD_ONLY) for p in {**own, **flags}.values()]
        merged = [p for p in merged if p.name != parameter]
        wrapper.__annotations__ = {p.name: p.annotation for p in merged}
        wrapper.__dict__["__signature__"] = inspect.Signature(merged)
        return wrapper

    return decorate


with_source_flags = _flag_group("source", _load_keywords)
"""Gives the command `source`: keywords for `irgraph.load`."""

with_target_flags = _flag_group("lowering", _target_keywords)
"""Gives the command `lowering`: the further keywords for `irgraph.compile`."""
