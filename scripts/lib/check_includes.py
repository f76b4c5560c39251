#!/usr/bin/env python3
"""Check that includes point one way, from the providers down to src/base.

usage: check_includes.py FILE...     (paths from the top of the checkout)
       check_includes.py --self-test

It also checks that the engine calls no function of the core but the few that every core has, since
a plug-in carries its own copy of the engine into whichever core loads it.
"""
import os
import re
import sys
from typing import Callable, Iterator

PROTOCOL = [
    f"src/protocol/{group}"
    for group in ["session", "transfer", "message", "rma", "inspect", "endpoint"]
]
ENGINE = [
    "src/base",
    "src/hook",
    "src/memory",
    "src/link",
    "src/object",
    *PROTOCOL,
    "src/reliable",
    "src/extension",
    "src/api",
]
STACK = ["include", *ENGINE, "prov"]
MAY_INCLUDE = {layer: STACK[: height + 1] for height, layer in enumerate(STACK)}
# A link is written against src/link, and sees nothing of the protocol that runs over it.
MAY_INCLUDE["src/reliable"] = ["include", "src/base", "src/memory", "src/link", "src/reliable"]
MAY_INCLUDE["prov"] = [layer for layer in STACK if layer not in PROTOCOL]
MAY_INCLUDE["src/core"] = ["include", "src/base", "src/core"]
SEARCH_PATH = ["include", "src", "prov", "."]

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')
COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|/\*.*?\*/|//[^\n]*', re.S)
CORE_CALL = re.compile(
    r"\b(fi_(?:getinfo|freeinfo|dupinfo|allocinfo|fabric2?|open|tostr|tostr_r"
    r"|getparams|freeparams|log_ready))\s*\("
)

Exists = Callable[[str], bool]


def layer_of(path: str) -> str:
    parts = path.split("/")
    if parts[0] != "src":
        return parts[0]
    return "/".join(parts[: 3 if parts[1] == "protocol" else 2])


def resolve(path: str, name: str, exists: Exists) -> str | None:
    """Find an included file as the compiler does. None means a system header."""
    for folder in [os.path.dirname(path), *SEARCH_PATH]:
        candidate = os.path.normpath(os.path.join(folder, name))
        if exists(candidate):
            return candidate
    return None


def without_comments(text: str) -> str:
    def keep_lines(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else "\n" * match[0].count("\n")

    return COMMENT.sub(keep_lines, text)


def faults(path: str, text: str, exists: Exists) -> Iterator[str]:
    layer = layer_of(path)
    if layer not in MAY_INCLUDE:
        if layer.startswith("src/"):
            yield f"{path}:1: {layer} is not a known layer; add it to {sys.argv[0]}"
        return
    for number, line in enumerate(without_comments(text).splitlines(), 1):
        include = INCLUDE.match(line)
        target = resolve(path, include[1], exists) if include else None
        if target and layer_of(target) not in MAY_INCLUDE[layer]:
            allowed = ", ".join(MAY_INCLUDE[layer])
            yield f"{path}:{number}: includes {target}, but {layer} may use only {allowed}"
        if target and target.startswith("prov/lnx/") and not path.startswith("prov/lnx/"):
            yield f"{path}:{number}: includes {target}, but no network may know lnx"
        call = CORE_CALL.search(COMMENT.sub("", line))
        if call and layer in ENGINE:
            yield f"{path}:{number}: the engine may not call the core's {call[1]}"


def self_test() -> int:
    tree = {"src/base/list.h", "src/core/log.h", "src/object/cq.h", "prov/shm/ring.h"}
    tree |= {"src/protocol/rma/target.h", "prov/lnx/lnx.h"}
    cases = [
        ("src/object/cq.c", '#include "base/list.h"\n#include <stdio.h>', 0),
        ("src/core/log.c", '#include "log.h"\n#include "base/list.h"', 0),
        ("prov/lnx/link.c", '#include "shm/ring.h"\n#include "object/cq.h"', 0),
        ("src/base/list.c", '/* fi_getinfo() and\n#include "object/cq.h" */', 0),
        ("src/base/list.c", 'warn("call fi_getinfo() first");', 0),
        ("fabtests/unit/log.c", '#include "core/log.h"', 0),
        ("src/base/list.c", '#include "object/cq.h"', 1),
        ("src/base/list.c", '# include "../object/cq.h"', 1),
        ("src/protocol/rma/send.c", "#include <shm/ring.h>", 1),
        ("src/protocol/session/peer.c", '#include "protocol/rma/target.h"', 1),
        ("src/protocol/endpoint/dispatch.c", '#include "protocol/rma/target.h"', 0),
        ("prov/shm/ring.c", '#include "protocol/rma/target.h"', 1),
        ("src/reliable/link.c", '#include "protocol/rma/target.h"', 1),
        ("prov/shm/ring.c", '#include "lnx/lnx.h"', 1),
        ("src/protocol/ungrouped.c", "", 1),
        ("src/object/cq.c", '#include "core/log.h"', 1),
        ("prov/shm/ring.c", '#include "core/log.h"', 1),
        ("src/core/log.c", '#include "object/cq.h"', 1),
        ("include/rdma/fabric.h", '#include "base/list.h"', 1),
        ("src/object/info.c", "copy = fi_dupinfo(info);", 1),
        ("src/stray/file.c", "", 1),
    ]
    wrong = 0
    for path, text, expected in cases:
        found = list(faults(path, text, tree.__contains__))
        if len(found) != expected:
            print(f"self-test: {path} with {text!r}: expected {expected} faults, found {found}")
            wrong += 1
    return 1 if wrong else 0


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    if arguments == ["--self-test"]:
        return self_test()
    status = 0
    for path in arguments:
        with open(path, encoding="utf-8") as file:
            for fault in faults(os.path.normpath(path), file.read(), os.path.isfile):
                print(fault)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
