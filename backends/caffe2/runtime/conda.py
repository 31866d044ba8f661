"""A script that makes an environment from conda-forge: `python conda.py PREFIX SPEC...`.

It has a process of its own so that Ctrl-C stops the downloads at once.
"""

import asyncio
import os
import sys


async def create(prefix: str, specs: list[str]) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    gateway = rattler.Gateway(show_progress=True)
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=machine)
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Installing {len(records)} packages ({megabytes} MB to download at most)", flush=True)
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(create(sys.argv[1], sys.argv[2:]))
    except (Exception, KeyboardInterrupt) as error:
        print(str(error) or type(error).__name__, file=sys.stderr, flush=True)
        status = 1
    # Rattler's native threads may outlive the interpreter's shutdown, and crash in it.
    os._exit(status)
