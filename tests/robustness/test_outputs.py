"""Outputs appear whole or not at all, and never in the place of anything else."""

import itertools
import os
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

import irgraph
from tests.robustness.hostile import ir
from tests.support.tf_graphs import write_classifier

DEMO = Path(__file__).parents[2] / "examples" / "demo" / "shapes.keras"
# The last word is the output.
COMMANDS = [
    "compile -t onnx -o model.onnx",
    "compile -t caffe2 -o nets",
    "compile -t pytorch -o code",
    "dump-ir -o model.ir",
    "dump-ir -o model.json",
    "dump-ir -o model.dot",
    "dump-ir -o model.html",
    "dump-ir --passes fold-constants --after-all steps",
]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def words(command, model, folder):
    name, *flags, output = command.split()
    return name, model, *flags, folder / output


@pytest.fixture
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.ir"
    path.write_text(ir("%x: f32[300]", "%w: f32[300] = constant(random)", "%y = mul(%x, %w)"))
    return path


def write_older_output(cli, command, model, folder):
    """The same names with other bytes. Gives the sizes of the real files."""
    assert cli(*words(command, model, folder)).status == 0
    sizes = [len(data) for data in contents(folder).values() if data]
    for path in filter(Path.is_file, contents(folder)):
        path.write_text(f"an older {path.name}, converted by irgraph.")
    return sizes


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk(cli, model, tmp_path, command):
    room = max(write_older_output(cli, command, model, tmp_path)) - 1
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        status, _, errors = cli(*words(command, model, folder), file_bytes=room)
        assert (status, errors.startswith("error: cannot write")) == (1, True)
        assert contents(tmp_path) == before


def test_a_full_disk_behind_standard_output(cli, model):
    outcome = cli("dump-ir", model, "--format", "html", file_bytes=500)
    assert outcome.errors.startswith("error: cannot write")


@pytest.mark.parametrize(
    ("command", "number"),
    [*((command, signal.SIGINT) for command in COMMANDS), (COMMANDS[1], signal.SIGTERM)],
)
def test_an_interruption_at_each_step(cli, model, tmp_path, command, number):
    write_older_output(cli, command, model, tmp_path)
    before = contents(tmp_path)
    for step in itertools.count():
        status, _, errors = cli(*words(command, model, tmp_path), signal_at=(number, step))
        if status == 0:
            break
        assert (status, "Traceback" in errors) == (128 + number, False)
        assert contents(tmp_path) == before
    assert step >= 4
    assert contents(tmp_path).keys() == before.keys()
    assert not any(data and data == before[path] for path, data in contents(tmp_path).items())


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    write_classifier(folder := tmp_path_factory.mktemp("sources"))
    with zipfile.ZipFile(DEMO) as archive:
        archive.extractall(folder / "keras")
    irgraph.save_ir(irgraph.load(DEMO), folder / "weights")
    (folder / "weights").rename(folder / "renamed.ir")
    shutil.copy(DEMO, folder / "predict_net.pb")
    os.link(folder / "frozen.pb", folder / "twin.pb")
    (folder / "alias").symlink_to("saved")
    return folder


SHARD = "data-00001-of-00002"


@pytest.mark.parametrize(
    "line",
    [
        "compile @frozen.pb -t onnx -o @twin.pb",
        "compile @frozen.pb -t pytorch -o @frozen.pb",
        "compile @predict_net.pb -t caffe2 -o @",
        "compile @renamed.ir -t pytorch -o @",
        "compile @renamed.ir -t onnx -o @weights.safetensors",
        "compile @saved -t onnx -o @alias/saved_model.pb",
        f"compile @saved/saved_model.pb -t onnx -o @saved/variables/variables.{SHARD}",
        "compile @run -t onnx -o @run/model.ckpt-7.meta",
        f"compile @run/model.ckpt-7 -t onnx -o @run/model.ckpt-7.{SHARD}",
        "compile @unfrozen.pb --weights @run/checkpoint -t onnx -o @run/model.ckpt-7.index",
        "compile @keras -t onnx -o @keras/model.weights.h5",
        "dump-ir @keras -o @keras/config.json",
        "dump-ir @keras/config.json --weights @keras/model.weights.h5 -o @keras/model.weights.h5",
        "dump-ir @renamed.ir -o @weights",
        "dump-ir @run/model.ckpt-7.index -o @run/checkpoint",
    ],
)
def test_no_part_of_a_source_is_overwritten(cli, originals, line):
    before = contents(originals)
    status, _, errors = cli(*(word.replace("@", f"{originals}/") for word in line.split()))
    assert (status, "the source" in errors) == (1, True), errors
    assert contents(originals) == before


def test_an_output_may_be_replaced_beside_its_source(cli, originals, tmp_path):
    run = shutil.copytree(originals / "run", tmp_path / "run")
    for _ in range(2):
        assert cli("compile", run / "model.ckpt-7", "-o", run).status == 0


@pytest.mark.parametrize("command", [COMMANDS[0], COMMANDS[1], COMMANDS[3]])
@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("elsewhere")])
def test_pipes_and_links_are_not_replaced(cli, model, tmp_path, command, make):
    make(output := tmp_path / command.split()[-1])
    before = output.lstat()
    status, _, errors = cli(*words(command, model, tmp_path))
    assert (status, errors.startswith("error: cannot write")) == (1, True)
    assert (os.path.samestat(output.lstat(), before), list(tmp_path.iterdir())) == (True, [output])


@pytest.mark.parametrize("name", ["keras", "saved", "run"])
def test_read_only_folders(cli, originals, tmp_path, name):
    source = shutil.copytree(originals / name, tmp_path / name)
    for path in (source, *source.rglob("*")):
        path.chmod(0o555)
    assert cli("compile", source, "-o", tmp_path / "out").status == 0
    status, _, errors = cli("compile", source, "-o", source / "out")
    assert (status, "Permission denied" in errors) == (1, True)
    source.chmod(0)
    assert f"{source} cannot be read: Permission denied" in cli("inspect", source).errors
    source.chmod(0o755)


def test_a_name_that_is_too_long(cli, model, tmp_path):
    errors = cli("compile", model, "-o", tmp_path / ("a" * 300) / "nets").errors
    assert errors.startswith("error: cannot write")


def lfs_pointer(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")


@pytest.mark.parametrize(("make", "cause"), [(os.mkfifo, "a pipe"), (lfs_pointer, "Git LFS")])
@pytest.mark.parametrize(
    ("victim", "line"),
    [
        ("frozen.pb", "@frozen.pb"),
        ("run/model.ckpt-7.index", "@run"),
        (f"saved/variables/variables.{SHARD}", "@saved"),
        ("keras/model.weights.h5", "@keras"),
        ("twin.pb", "@unfrozen.pb --weights @twin.pb"),
        ("twin.pb", "@keras/config.json --weights @twin.pb"),
        ("weights.safetensors", "@renamed.ir --weights @weights.safetensors"),
    ],
)
def test_something_else_in_the_place_of_a_file(cli, originals, tmp_path, victim, line, make, cause):
    copy = shutil.copytree(originals, tmp_path / "copy")
    (copy / victim).unlink()
    make(copy / victim)
    status, _, errors = cli("inspect", *(word.replace("@", f"{copy}/") for word in line.split()))
    assert (status, cause in errors, victim in errors) == (1, True, True), errors
