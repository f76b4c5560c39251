"""Runs the built tools for the tests in this folder, on loopback and with no FI_* settings.

By hand: top_builddir=build/NAME fabtests/tools/test_info [-v] [CLASS.TEST...]
"""

import json
import os
import socket
import subprocess
import sys
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("top_builddir", ".")).resolve()
PLUG_INS = BUILD / "fabtests/tools"
LIMIT = 60

needs_hwloc = unittest.skipUnless((BUILD / "util/fi_bench").exists(), "built without hwloc")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ToolTest(unittest.TestCase):
    def start(self, tool, *arguments, stdout=subprocess.PIPE, **settings):
        environment = {name: value for name, value in os.environ.items() if name[:3] != "FI_"}
        environment |= {"FI_TCP_IFACE": "lo", "FI_UDP_IFACE": "lo"}
        environment |= {name: str(value) for name, value in settings.items()}
        process = subprocess.Popen(
            [BUILD / "util" / tool, *map(str, arguments)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0):
        """Returns standard output and standard error."""
        output, errors = process.communicate(timeout=LIMIT)
        self.assertEqual(process.returncode, status, f"{process.args}\n{output}{errors}")
        return output, errors

    def tool(self, *arguments, status=0, **settings):
        return self.finish(self.start(*arguments, **settings), status)

    def tool_json(self, *arguments, **settings):
        # Encoding again refuses any byte that was not UTF-8.
        return json.loads(self.tool(*arguments, **settings)[0].encode("utf-8"))


def main():
    """Starts again in a private network namespace, where the machine allows one."""
    if not os.environ.get("TOOL_TEST_ISOLATED"):
        os.environ["TOOL_TEST_ISOLATED"] = "1"
        os.execv(SOURCE / "scripts/netns", ["netns", sys.executable, "-B", *sys.argv])
    unittest.main()
