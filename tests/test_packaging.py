"""The package installs from a wheel and from a git URL, with or without symbolic links."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = ("frontends", "passes", "backends")
SOURCES = ("irgraph", *STAGES, "setup.cfg", "setup.py", "pyproject.toml", "README.md")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def checkout(folder, links):
    """A copy of the sources. Without `links`, each link is a text file, as git then leaves it."""
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_file():
            shutil.copy(ROOT / name, folder)
        else:
            skipped = shutil.ignore_patterns("__pycache__", *(STAGES if name == "irgraph" else ()))
            shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    for stage in STAGES:
        link = folder / "irgraph" / stage
        link.symlink_to(f"../{stage}") if links else link.write_text(f"../{stage}")
    return folder


def as_git_url(folder):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Sources"]):
        run("git", *command, cwd=folder)
    return f"git+{folder.as_uri()}"


def as_wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", folder)  # By way of an sdist.
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.parametrize(("package", "links"), [(as_wheel, True), (as_git_url, False)])
def test_installs_only_irgraph_and_compiles(tmp_path, package, links):
    site, source = tmp_path / "site", package(checkout(tmp_path / "checkout", links))
    options = "--no-deps", "--no-build-isolation", "--no-compile", "--target", site
    run(sys.executable, "-m", "pip", "install", *options, source)
    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"bin", "irgraph"}

    expected = {Path("py.typed")}
    for folder, inside in (("irgraph", ""), *zip(STAGES, STAGES, strict=True)):
        files = (path.relative_to(ROOT / folder) for path in (ROOT / folder).rglob("*.*"))
        expected |= {inside / path for path in files if path.suffix != ".pyc"}
    assert {p.relative_to(site / "irgraph") for p in (site / "irgraph").rglob("*.*")} == expected

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = run(sys.executable, "-c", "import irgraph.passes as p; print(p.__file__)", **outside)
    assert where.startswith(str(site))
    model = ROOT / "examples" / "demo" / "shapes.keras"
    run(sys.executable, "-m", "irgraph", "compile", model, "-o", "nets", **outside)
    assert {path.name for path in (tmp_path / "nets").iterdir()} == {
        "init_net.pb",
        "predict_net.pb",
    }
