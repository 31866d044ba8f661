"""Maps the top-level stage folders into the package, with or without symbolic links."""

from setuptools import find_packages, setup

STAGES = ("frontends", "passes", "backends")


def packages_in(*folders: str) -> list[str]:
    return find_packages(include=[name + tail for name in folders for tail in ("", ".*")])


setup(
    packages=sorted(
        {*packages_in("irgraph"), *(f"irgraph.{name}" for name in packages_in(*STAGES))}
    ),
    package_dir={"irgraph": "irgraph", **{f"irgraph.{stage}": stage for stage in STAGES}},
)
