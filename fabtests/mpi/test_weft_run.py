#!/usr/bin/env python3
"""What weft-run does without an MPI: the key file, the settings, exit statuses and signals.

usage: test_weft_run.py PREFIX
"""
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

if len(sys.argv) < 2:
    sys.exit(__doc__)
WEFT_RUN = Path(sys.argv.pop(1)).resolve() / "bin/weft-run"


class WeftRun(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a b $(c)'")))
        self.key = self.home / ".weft-key"
        self.mpiexec = self.home / "mpiexec"
        self.mpiexec.write_text("#!/bin/sh\nexec printenv\n")
        self.mpiexec.chmod(0o755)

    def start(self, *command, **settings):
        return subprocess.Popen(
            [WEFT_RUN, *command],
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            umask=0,
        )

    def finish(self, *command, status=0, **settings):
        process = self.start(*command, **settings)
        output, errors = process.communicate(timeout=60)
        self.assertEqual(process.returncode, status, errors)
        return output, errors

    def variables(self, *command, **settings):
        return dict(
            line.split("=", 1) for line in self.finish(*command, **settings)[0].splitlines()
        )

    def test_jobs_that_start_together_get_one_private_key(self):
        show = ["--key", "sh", "-c", 'cat "$FI_WEFT_KEY_FILE"']
        keys = {job.communicate(timeout=60)[0] for job in [self.start(*show) for _ in range(8)]}
        self.assertEqual(keys, {self.key.read_text()})
        self.assertRegex(self.key.read_text(), r"^[0-9a-f]{64}\n$")
        self.assertEqual(self.key.stat().st_mode & 0o777, 0o600)
        self.assertCountEqual(self.home.iterdir(), [self.key, self.mpiexec])

    def test_only_a_launcher_gets_the_key_and_only_by_name(self):
        self.assertNotIn("FI_WEFT_KEY_FILE", self.variables("printenv"))
        self.assertNotIn("FI_WEFT_KEY_FILE", self.variables("--no-key", self.mpiexec))
        self.assertNotIn("FI_WEFT_KEY_FILE", self.variables(self.mpiexec, FI_WEFT_KEY="mine"))
        self.assertFalse(self.key.exists())
        variables = self.variables("nice", self.mpiexec)
        self.assertEqual(variables["FI_WEFT_KEY_FILE"], str(self.key))
        self.assertNotIn(self.key.read_text().strip(), str(variables))

    def test_a_home_that_cannot_hold_the_key(self):
        for home in "", "/nonexistent", "/proc":
            self.assertIn("--no-key", self.finish(self.mpiexec, status=125, HOME=home)[1])

    def test_settings_of_the_user_win(self):
        mine = {"OMPI_MCA_pml": "ob1", "MPIR_CVAR_NOLOCAL": "0", "FI_LNX_PROV_LINKS": "tcp"}
        self.assertEqual(self.variables(self.mpiexec)["FI_WEFT_PROGRESS_THREAD"], "1")
        mine["FI_WEFT_PROGRESS_THREAD"] = "0"
        self.assertLessEqual(mine.items(), self.variables(self.mpiexec, **mine).items())
        (self.home / ".openmpi").mkdir()
        (self.home / ".openmpi/mca-params.conf").write_text("# mtl = psm2\npml = ucx\n")
        variables = self.variables(self.mpiexec, "--mca", "osc", "sm")
        self.assertFalse({"OMPI_MCA_pml", "OMPI_MCA_osc"} & variables.keys())
        self.assertEqual(variables["OMPI_MCA_mtl"], "ofi")

    def test_the_command_keeps_the_process(self):
        process = self.start("sh", "-c", "echo $$")
        self.assertEqual(int(process.communicate(timeout=60)[0]), process.pid)
        self.finish("--key", "sh", "-c", "exit 7", status=7)
        self.finish("--key", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
        self.finish("/nonexistent", status=127)

    def test_no_traffic_is_reported_by_the_program_alone(self):
        idle = [sys.executable, "-c", ""]
        self.assertEqual(self.finish(*idle)[1].count("Weft carried no traffic"), 1)
        self.assertEqual(self.finish(*idle, PMI_RANK="1")[1], "")
        self.assertEqual(self.finish("bash", "-c", '"$@"; exit', "bash", *idle)[1], "")
        self.assertEqual(self.finish("fi_info", "-l")[1], "")


unittest.main()
