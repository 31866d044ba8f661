"""Models that are unsupported, contradictory, damaged or hostile."""

import struct
import zlib

import h5py
import numpy as np
import pytest

import irgraph
from irgraph import ModelError, UnsupportedError, UsageError
from tests.support.damage import may_be_refused
from tests.support.matconvnet import VERSIONS, dag, write_mat

FILTERS = np.arange(72, dtype=np.float32).reshape(3, 2, 3, 4)
CONV = {"type": "conv", "name": "c", "weights": [FILTERS, (1, 2, 3, 4)]}
NET = {"layers": [CONV, {"type": "pool", "pool": 2}], "meta": {"classes": ["a", "b"]}}
V5_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.mat"


def test_every_unsupported_layer_is_listed(path):
    layers = [
        CONV,
        {"type": "spnorm", "name": "a"},
        {"type": "pool", "name": "b", "pool": 2, "method": "median"},
        CONV | {"name": "d", "opts": ["Dilate", 2]},
        {"type": "weightloss", "name": "inner"},
        {"type": "custom"},
    ]
    write_mat(path, {"layers": layers})
    with pytest.raises(UnsupportedError, match="--output") as caught:
        irgraph.load(path)
    expected = ["a (spnorm)", "b (pool)", "d (conv)", "inner (weightloss)", "layer6 (custom)"]
    assert [refusal.layer for refusal in caught.value.refusals] == expected
    assert tuple(irgraph.inspect(path).unsupported) == caught.value.refusals
    assert irgraph.load(path, outputs="c").count_ops()["conv"] == 1


def test_a_modified_dag_class_is_refused(path):
    write_mat(path, dag(("r", "ReLU", ["x"], "y", [], {"ceiling": 6})))
    with pytest.raises(UnsupportedError, match=r"r \(dagnn.ReLU\): .* no property ceiling"):
        irgraph.load(path)


def simple(*layers):
    return {"layers": list(layers)}


ONES = np.ones((3, 1))
CONTRADICTIONS = [
    ({"images": ONES}, "no MatConvNet model"),
    ({"net": {"layers": ["conv"]}}, "must be a struct"),
    (simple({"name": "a"}), "has no type"),
    (simple({"type": "softmaxloss"}), "no layer but its losses"),
    (simple({"type": "relu"}, {"type": "conv"}), r"layer2 \(conv\): its filters are missing"),
    (simple(CONV | {"weights": ["text"]}), "c/filters must hold numbers"),
    (simple(CONV | {"weights": [FILTERS * 1j]}), "c/filters is a MATLAB complex array"),
    (simple(CONV | {"weights": [FILTERS, (1, 2)]}), r"c \(conv\): .*bias must be f32\[4\]"),
    (simple(CONV, CONV | {"name": "d"}), r"d \(conv\): .*must have 3 channels"),
    (simple(CONV | {"pad": (1, 2, 3)}), "pad must hold 1 or 2 or 4 numbers"),
    (simple(CONV | {"pad": -1}), "pad must hold whole numbers"),
    (simple(CONV | {"stride": 1.5}), "stride must hold whole numbers"),
    (simple(CONV | {"stride": np.nan}), "stride must be finite"),
    (simple({"type": "pool"}), "pool must hold whole numbers"),
    (simple({"type": "lrn", "param": (1e12, 1, 1, 1)}), "window of param"),
    (simple({"type": "bnorm", "weights": [ONES, ONES]}), "no moments"),
    (simple({"type": "bnorm", "weights": [ONES, ONES, np.zeros((3, 2))]}), "never estimated"),
    (dag(("a", "ReLU", ["y"], "x"), ("b", "ReLU", ["x"], "y")), "depends on its own output"),
    (dag(("a", "ReLU", ["x"], "y"), ("b", "ReLU", ["x"], "y")), "two layers write the variable y"),
    (dag(("a", "ReLU", ["x", "z"], "y")), "must have one input"),
    (dag(("a", "Conv", ["x"], "y", ["f"])), "parameter f, which the file lacks"),
    (dag(("a", "Concat", ["x", "z"], "y", [], {"dim": 5})), "no dimension 5"),
]


@pytest.mark.parametrize(("variables", "message"), CONTRADICTIONS, ids=lambda v: str(v)[:24])
def test_contradictions(variables, message, path):
    with pytest.raises(ModelError, match=f"net.mat: .*{message}"):
        irgraph.load(write_mat(path, variables))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "layer22"}, "no variable or layer layer22; did you mean layer2"),
        ({"inputs": "data"}, "no variable or layer data"),
        ({"consts": {"input": 1}}, "consts does not apply"),
    ],
)
def test_wrong_options(options, message, path):
    with pytest.raises(UsageError, match=message):
        irgraph.load(write_mat(path, NET), **options)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("compress", [True, False])
def test_truncated_files(version, compress, path):
    whole = write_mat(path, {"net": NET}, version, compress=compress).read_bytes()
    for length in (20, 130, *range(140, len(whole) - 8, len(whole) // 12)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"net\.mat: the file is truncated"):
            irgraph.load(path)


@pytest.mark.parametrize(("version", "count"), [("5", 600), ("7.3", 150)])
def test_mutated_files_load_or_are_refused(version, count, path):
    whole = write_mat(path, {"net": NET}, version, compress=False).read_bytes()
    random, loaded = np.random.default_rng(0), 0
    for _ in range(count):
        mutated = np.frombuffer(whole, np.uint8).copy()
        mutated[random.integers(124, len(whole), 4)] = random.integers(0, 256, 4)
        path.write_bytes(mutated.tobytes())
        with may_be_refused():
            irgraph.load(path)
            loaded += 1
    assert 0 < loaded < count


def test_a_flipped_bit_in_compressed_weights_is_noticed(path):
    data = bytearray(write_mat(path, {"net": NET}).read_bytes())
    data[-2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ModelError, match="damaged"):
        irgraph.load(path)


def element(type, data, order="<"):
    return struct.pack(f"{order}II", type, len(data)) + data + bytes(-len(data) % 8)


def array(kind, shape, *parts, name=b"", order="<"):
    flags = element(6, struct.pack(f"{order}II", kind, 0), order)
    sizes = element(5, struct.pack(f"{order}{len(shape)}i", *shape), order)
    return element(14, flags + sizes + element(1, name, order) + b"".join(parts), order)


def test_big_endian_files(path):
    def part(type, data):
        return element(type, data, ">")

    kind = array(4, (1, 4), part(4, "relu".encode("utf-16-be")), order=">")
    leak = array(6, (1, 1), part(9, struct.pack(">d", 0.25)), order=">")
    fields = part(5, struct.pack(">i", 5)), part(1, b"type\0leak\0")
    layer = array(2, (1, 1), *fields, kind, leak, order=">")
    path.write_bytes(
        V5_HEADER[:124] + b"\1\0MI" + array(1, (1, 1), layer, name=b"layers", order=">")
    )
    assert irgraph.evaluate(irgraph.load(path), np.full((1, 1, 1, 1), -8))[0] == -2


def nested_cells(depth):
    inner = element(14, b"")
    for _ in range(depth):
        inner = array(1, (1, 1), inner)
    return array(1, (1, 1), inner, name=b"net")


def compressed(data):
    packed = zlib.compress(data)
    return struct.pack("<II", 15, len(packed)) + packed


NO_FIELDS = element(5, struct.pack("<i", 1)), element(1, b"")
HOSTILE_V5 = {
    "nest deeper": nested_cells(2000),
    "more values than the limit": array(2, (2**31 - 1, 2**31 - 1), *NO_FIELDS, name=b"net"),
    "cut short": array(1, (2**31 - 1, 9), name=b"net"),
    "size that it declares": array(6, (2**31 - 1, 9), element(9, bytes(8)), name=b"net"),
    "times its own size": compressed(
        struct.pack("<II", 14, 2**31) + array(6, (1, 1), name=b"net")[8:]
    ),
    "saveobj": element(14, element(6, struct.pack("<II", 17, 0)) + element(1, b"net")),
}


@pytest.mark.parametrize("message", HOSTILE_V5)
def test_hostile_v5_files(message, path):
    path.write_bytes(V5_HEADER + HOSTILE_V5[message])
    with pytest.raises(ModelError, match=message):
        irgraph.load(path)


def external_link(net, other):
    net["meta"] = h5py.ExternalLink(str(other), "/net/meta")


def soft_link(net, other):
    net.file["hop"] = h5py.ExternalLink(str(other), "/net")
    net["meta"] = h5py.SoftLink("/hop/meta")


def external_storage(net, other):
    return net.create_dataset("meta", (4, 1), "u1", external=[(str(other), 0, 4)])


def virtual_dataset(net, other):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource(str(other), "data", (4,))
    return net.create_virtual_dataset("meta", layout)


def plugin_filter(net, other):
    return net.create_dataset("meta", (4, 1), "u1", compression=32015, allow_unknown_filter=True)


def huge_array(net, other):
    return net.create_dataset("meta", (2**20, 2**20), "u1", chunks=(8, 8))


def circle(net, other):
    net["meta"] = net


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (external_link, "link to elsewhere"),
        (soft_link, "link to elsewhere"),
        (external_storage, "data in another file"),
        (virtual_dataset, "data in another file"),
        (plugin_filter, "HDF5 plugin"),
        (huge_array, "times its own size"),
        (circle, "nest deeper"),
    ],
)
def test_hostile_hdf5_files(plant, message, path):
    other = write_mat(path.with_name("other.mat"), {"net": NET}, "7.3")
    with h5py.File(write_mat(path, {"net": {"layers": NET["layers"]}}, "7.3"), "r+") as file:
        if (dataset := plant(file["net"], other)) is not None:
            dataset.attrs["MATLAB_class"] = np.bytes_("uint8")
    with pytest.raises(ModelError, match=message):
        irgraph.load(path)
