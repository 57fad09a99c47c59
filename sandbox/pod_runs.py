"""Reads the record of pods' real starts and stops."""

from sandbox.folder import Json


def runs(lines: list[Json]) -> list[Json]:
    found: list[Json] = []
    running: dict[str, Json] = {}
    for line in lines:
        if line["event"] == "start":
            run = {key: value for key, value in line.items() if key not in ("event", "time")}
            running[line["uid"]] = run | {
                "started": line["time"],
                "stopped": None,
                "with_vm": False,
            }
            found.append(running[line["uid"]])
        else:
            ended = running.pop(line["uid"])
            ended.update(stopped=line["time"], with_vm=line.get("with_vm", False))
    return found


def overlaps(all_runs: list[Json]) -> list[tuple[Json, Json]]:
    """`all_runs` is in the order of their starts."""
    found: list[tuple[Json, Json]] = []
    running: list[Json] = []
    for run in all_runs:
        running = [r for r in running if r["stopped"] is None or r["stopped"] > run["started"]]
        found += [(other, run) for other in running if _exclude_each_other(other, run)]
        running.append(run)
    return found


def _exclude_each_other(one: Json, other: Json) -> bool:
    namesakes = all(one[key] == other[key] for key in ("cluster", "namespace", "name"))
    # ReadWriteOnce lets the pods of one node share a disk.
    return namesakes or (
        one["node"] != other["node"] and any(disk in other["disks"] for disk in one["disks"])
    )
