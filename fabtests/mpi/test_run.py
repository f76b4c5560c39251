#!/usr/bin/env python3
"""Show that the runner refuses logs in which the library did not carry the traffic."""
import runpy
import unittest
from argparse import Namespace
from pathlib import Path

fault_of = runpy.run_path(str(Path(__file__).with_name("run")))["fault_of"]
FINISHED = "finished: payload=1000\n"


def traffic(provider="tcp", size=1000, links=""):
    counts = f"sent=5 received=5 bytes_sent={size} bytes_received={size}"
    return f"libfabric:1:info: traffic: provider={provider} {counts} {links}\n"


def fault(log, provider="tcp", hosts=1, program="check", by_nic=0):
    return fault_of(
        log,
        Namespace(program=program, provider=provider, hosts=hosts, foreign=False, by_nic=by_nic),
    )


class Verdicts(unittest.TestCase):
    def test_accepts_enough_traffic(self):
        self.assertIsNone(fault(traffic() + FINISHED))
        self.assertIsNone(fault(traffic(size=250) * 2 + FINISHED))
        self.assertIsNone(fault(traffic() + FINISHED, "tcp;ofi_rxm"))
        self.assertIsNone(fault(traffic(), program="IMB-RMA"))

    def test_refuses_an_unfinished_program(self):
        self.assertIn("did not finish", fault(traffic()))

    def test_refuses_too_little_traffic(self):
        self.assertIn("no tcp endpoint", fault(FINISHED))
        self.assertIn("no tcp endpoint", fault("", program="IMB-RMA"))
        self.assertIn("no tcp endpoint", fault(traffic("shm") + FINISHED))
        self.assertIn("moved 998 bytes", fault(traffic(size=499) + FINISHED))

    def test_the_nic_must_carry_what_is_asked_of_it(self):
        log = traffic() + "RMA by the NIC: operations=2 bytes=100\n" + FINISHED
        self.assertIsNone(fault(log, by_nic=100))
        self.assertIn("the NIC", fault(log, by_nic=101))

    def test_lnx_must_take_the_right_links(self):
        local = traffic("lnx", links="shm_sent=5 tcp_sent=0") + FINISHED
        remote = traffic("lnx", links="tcp_sent=5") + FINISHED
        both = traffic("lnx", links="shm_sent=2 tcp_sent=3") + FINISHED
        self.assertIsNone(fault(local, "lnx"))
        self.assertIsNone(fault(both, "lnx", hosts=4))
        self.assertIn("tcp carried 3", fault(both, "lnx"))
        self.assertIn("tcp carried 0", fault(local, "lnx", hosts=4))
        self.assertIn("did not take shm", fault(remote, "lnx", hosts=4))


unittest.main()
