"""The script that runs nets, and the framing of its messages.

It runs on Python 3.9, without irgraph. A message is one line of JSON, then the parts whose
lengths that line lists.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

# A length, and that many bytes in chunks.
Part = tuple[int, Iterable[Any]]


def send(stream: IO[bytes], header: dict[str, Any], parts: Sequence[Part] = ()) -> None:
    lengths = [length for length, _ in parts]
    stream.write(json.dumps({**header, "lengths": lengths}).encode() + b"\n")
    for _, chunks in parts:
        stream.writelines(chunks)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    """Raises `EOFError` if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    parts = [stream.read(length) for length in header["lengths"]]
    if list(map(len, parts)) != header["lengths"]:
        raise EOFError
    return header, parts


def pack(arrays: Sequence[NDArray[Any]]) -> tuple[dict[str, Any], list[Part]]:
    types = [(array.dtype.str, array.shape) for array in arrays]
    return {"types": types}, [(array.nbytes, [array.tobytes()]) for array in arrays]


def unpack(header: dict[str, Any], parts: Sequence[bytes]) -> list[NDArray[Any]]:
    return [
        np.frombuffer(parts[index], dtype).reshape(shape).copy()
        for index, (dtype, shape) in enumerate(header["types"])
    ]


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    try:
        from caffe2.python import workspace
    except ImportError as error:
        sys.exit(str(error))

    predictors: dict[int, Any] = {}

    def answer(request: dict[str, Any], parts: list[bytes]) -> tuple[dict[str, Any], list[Part]]:
        if request["action"] == "describe":
            return {"ideep": bool(workspace.C.use_mkldnn), "nets": len(predictors)}, []
        if request["action"] == "load":
            predictors[request["net"]] = workspace.Predictor(*parts)
            return {}, []
        outputs = predictors[request["net"]].run(unpack(request, parts))
        return pack([np.asarray(output) for output in outputs])

    while True:
        try:
            request, parts = receive(requests)
        except EOFError:
            return
        for net in request["release"]:
            predictors.pop(net, None)
        try:
            reply = answer(request, parts)
        except Exception as error:
            reply = {"error": str(error) or repr(error)}, []
        send(replies, *reply)
        del parts, reply


if __name__ == "__main__":
    # Ctrl-C reaches the whole process group, but it is for the client to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Caffe2 prints on standard output, which must carry nothing but replies.
    private_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    serve(sys.stdin.buffer, private_output)
