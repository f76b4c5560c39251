#!/usr/bin/env python3
"""usage: measure.py CPU_SECONDS MEBIBYTES COMMAND...

Runs a build, prints its cost, and fails if it took more processor time than CPU_SECONDS or if any
one process grew past MEBIBYTES. Unlike elapsed time, neither depends on the machine's load.
"""
import resource
import subprocess
import sys
import time


def main() -> int:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    start = time.monotonic()
    status = subprocess.call(sys.argv[3:])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu, mebibytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(
        f"{time.monotonic() - start:.0f} s elapsed, {cpu:.0f} s of CPU (limit {sys.argv[1]}), "
        f"largest process {mebibytes:.0f} MiB (limit {sys.argv[2]})"
    )
    return int(status != 0 or cpu > int(sys.argv[1]) or mebibytes > int(sys.argv[2]))


if __name__ == "__main__":
    sys.exit(main())
