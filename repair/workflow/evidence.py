"""Saves a node's conditions, events and logs before a step destroys them.

The reads are limited in size and in time, so that they never hold up the repair.
"""

import re
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from repair.health import likely_cause
from repair.workflow.repair_stages import RepairStage, stage_of
from shared.durable.messages import Progress, Ticket
from shared.model.copying import replace
from shared.model.errors import Conflict, Refused, Unavailable
from shared.model.incidents import REPAIRS, Repair
from shared.model.node_history import HOST_HEALTH
from shared.model.reasons import Reason
from shared.model.repair_rows import EVIDENCE, Evidence
from shared.model.text import plain, redact
from shared.model.times import moment
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import retrying
from shared.threads import Threads

LOG_BYTES = 32 * 1024
MOST_LINES = 250
LINE = 300

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

#: A section's lines, and what it adds to `likely_cause.Sources`.
type _Read = tuple[list[str], dict[str, Any]]


class _BootDiagnosticsOff(Refused):
    """This error means that the VM has no serial log, which is usual on AKS."""


def save(services: Services, ticket: Ticket) -> Progress:
    """Gathers and stores the evidence that the repair asked for, unless it is stored already."""
    tx = services.begin(ticket.cluster_id)
    repair = tx.get(REPAIRS, ticket.key)
    if repair is None or repair.run != ticket.run or not repair.evidence_for:
        return Progress()
    key = f"{repair.id}|{len(repair.evidence_for)}"
    if not (evidence := tx.get(EVIDENCE, key)):
        evidence = gather(services, repair)
        retrying(partial(_store, services, ticket, key, evidence))
    step = repair.evidence_for[-1]
    asking = repair.approval and repair.approval.step == step and not repair.approval.answer
    stage = RepairStage.APPROVAL if asking else stage_of(step)
    return Progress(message=summary(evidence), stage=stage, about={"step": step})


def summary(evidence: Evidence) -> str:
    """Returns the timeline's sentence on this evidence: what is missing, and the likely cause."""
    message = f"Saved evidence before the {evidence.before}."
    usual = ("serial_log",) if evidence.boot_diagnostics_off else ()
    missing = [name for name in evidence.missing if name not in usual]
    message += f" Missing: {', '.join(missing)}." if missing else ""
    return message + (f" Likely cause: {evidence.clue}" if evidence.clue else "")


def _store(services: Services, ticket: Ticket, key: str, evidence: Evidence) -> None:
    """Stores the evidence together with its timeline entry, unless a rerun has done so."""
    tx = services.begin(ticket.cluster_id)
    repair = tx.get(REPAIRS, ticket.key)
    if repair is None or tx.get(EVIDENCE, key) is not None:
        return
    tx.put(EVIDENCE, key, evidence)
    # The first evidence is nearest to the fault; a later log may only show our own restart.
    after = replace(repair, clue=repair.clue or evidence.clue, evidence_asked=0)
    journal.record(
        services, tx, repair, after.noted(services.now(), Reason.EVIDENCE_SAVED, summary(evidence))
    )


def gather(services: Services, repair: Repair) -> Evidence:
    """Reads all sections in parallel, and leaves out any that outlasts repair.evidence_timeout."""
    limit = services.policy.rules(repair.cluster_id, repair.pool).repair.evidence_timeout
    readers = _readers(services, repair)
    pool = Threads(len(readers), thread_name_prefix="evidence")
    futures = {name: pool.submit(read) for name, read in readers.items()}
    wait(futures.values(), timeout=limit.total_seconds())
    pool.shutdown(wait=False)
    sections, missing, log_is_off = {}, {}, False
    sources: dict[str, Any] = {}
    for name, future in futures.items():
        try:
            lines, read = future.result(timeout=0)
            sections[name] = tuple(map(_cleaned, lines[-MOST_LINES:]))
            sources |= read
        except TimeoutError:
            missing[name] = "No answer within repair.evidence_timeout."
        except Unavailable as error:
            missing[name] = str(error)
            log_is_off |= isinstance(error, _BootDiagnosticsOff)
    now, first_step = services.now(), repair.tried[0].at if repair.tried else None
    return Evidence(
        incident=repair.id,
        node=repair.node,
        time=now,
        before=repair.evidence_for[-1],
        sections=sections,
        missing=missing,
        boot_diagnostics_off=log_is_off,
        clue=_cleaned(
            likely_cause.likely_cause(
                repair.fault, likely_cause.Sources(**sources), now, first_step
            )
        ),
    )


def _cleaned(line: str) -> str:
    """Returns the line shortened, printable, and without anything that looks like a secret."""
    return plain(redact(line[: 4 * LINE]), LINE)


def _readers(services: Services, repair: Repair) -> dict[str, Callable[[], _Read]]:
    """Returns the function that reads each section, by the section's name."""
    kube, compute = services.kube(repair.cluster_id), services.compute

    def conditions() -> _Read:
        node = kube.node(repair.node, lease=repair.fault.kind == "silent")
        found = node.conditions.values() if node else ()
        return [likely_cause.condition_line(each) for each in found], {"node": node}

    def events() -> _Read:
        found = kube.events(node=repair.node, besides="nodemend")
        lines = [f"{moment(event.time)} {event.reason}: {event.message}" for event in found[-50:]]
        return lines, {"events": found}

    def pods() -> _Read:
        # Our model of a pod has no environment, command or annotations to leak.
        return [
            f"{pod.label} {'Terminating' if pod.terminating else pod.phase} {pod.workload or ''}"
            for pod in kube.pods(repair.node)
        ], {}

    def instance_view() -> _Read:
        vm = compute.vm(repair.machine)
        agent = {True: "ready", False: "not ready", None: "no status"}
        return [*vm.statuses, f"VM agent: {agent[vm.agent_ready]}"] if vm else [], {"vm": vm}

    def resource_health() -> _Read:
        host = services.begin(repair.cluster_id).get_or_new(HOST_HEALTH, repair.machine.key)
        reports = (
            (host.state_at, host.state),
            (host.annotation_at, likely_cause.annotation_line(host)),
        )
        return [f"{moment(at)} {text}" for at, text in reports if at], {"host": host}

    def serial_log() -> _Read:
        lines = _serial_log(services, repair)
        return lines, {"serial_log": [line[: 4 * LINE] for line in lines]}

    readers = (conditions, events, pods, instance_view, resource_health, serial_log)
    return {read.__name__: read for read in readers}


def _serial_log(services: Services, repair: Repair) -> list[str]:
    """Returns the last lines of the VM's serial log."""
    try:
        text = _COLOURS.sub("", services.compute.serial_log(repair.machine, LOG_BYTES))
    except Unavailable as error:
        # Their subclasses mean something else: a missing role, throttling or a deleted VM.
        if type(error) in (Refused, Conflict):
            raise _BootDiagnosticsOff(f"AKS leaves boot diagnostics off. {error}") from error
        raise
    lines = [line for line in text.splitlines() if line.strip("\0 \t")]
    # A cut through the first line could leave a secret without the words that give it away.
    return lines[1:] if len(lines) > 1 and len(text) > LOG_BYTES // 2 else lines
