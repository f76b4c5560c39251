"""Reads what FI_HOOK=trace and fi_trace write, with Python's own JSON reader."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def load(path: Path) -> list[Event]:
    document = json.loads(path.read_bytes().decode("utf-8"))
    return document if isinstance(document, list) else document["traceEvents"]


def named(events: list[Event], name: str, phase: str = "X") -> list[Event]:
    return [event for event in events if event["name"] == name and event["ph"] == phase]


def of_rank(events: list[Event], rank: int) -> list[Event]:
    headers = named(events, "process_name", "M")
    (pid,) = {header["pid"] for header in headers if header["args"].get("rank") == rank}
    return [event for event in events if event["pid"] == pid]


def traffic_of_trace(events: list[Event]) -> Counter[str]:
    """The fields of the traffic line, counted from the events."""
    counts: Counter[str] = Counter()
    for event in named(events, "sent"):
        path, size = event["args"]["path"], event["args"]["bytes"]
        counts.update({"sent": 1, "bytes_sent": size, f"{path}_sent": 1})
    for event in named(events, "arrived"):
        counts.update(received=1, bytes_received=event["args"]["bytes"])
    return +counts


def traffic_of_log(log: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in re.findall(r"traffic: provider=\S+ (.*)", log):
        counts.update({key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", line)})
    return +counts


def arrows(events: list[Event]) -> list[tuple[Event, Event]]:
    """Tails with their heads. Fails unless every end has exactly one other."""
    ends = [[event for event in events if key in event] for key in ("flow_out", "flow_in")]
    tails, heads = ({event["bind_id"]: event for event in each} for each in ends)
    assert tails.keys() == heads.keys() and len(tails) == len(ends[0]) == len(ends[1])
    return [(tail, heads[key]) for key, tail in tails.items()]


def spans(events: list[Event]) -> list[tuple[Event, Event | None]]:
    """Beginnings with their ends, as a viewer joins them. Fails at an end with no beginning."""
    unfinished: dict[tuple[Any, ...], list[Event]] = {}
    found: list[tuple[Event, Event | None]] = []
    for event in sorted(events, key=lambda event: event["ts"]):
        track = event["id2"]["local"] if "id2" in event else event["tid"]
        stack = unfinished.setdefault((event["pid"], track, event["name"]), [])
        if event["ph"] in "bB":
            stack.append(event)
        elif event["ph"] in "eE":
            assert stack, event
            found.append((stack.pop(), event))
    return found + [(event, None) for stack in unfinished.values() for event in stack]
