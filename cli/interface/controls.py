"""Declares the commands that make the app act, or stop it."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated

import typer

from cli.interface.options import (
    NODE_OR_INCIDENT_HELP,
    ClusterOption,
    Directory,
    NodeOrIncident,
    Output,
    connected,
)
from cli.output import CommandResult, Format, Line, reporting_errors, show
from cli.unusable import Unusable
from shared.model.steps import Step

NodeArgument = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
Why = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the record.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Clusters = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="NAME", help="A cluster's name or ARM id, or a pattern: 'aks-prod-*'."
    ),
]
Pools = Annotated[
    str | None, typer.Option("--pool", metavar="NAME", help="A node pool, or a pattern: 'gpu*'.")
]
Nodes = Annotated[str | None, typer.Option("--node", metavar="NAME", help="A node, or a pattern.")]


@reporting_errors()
def repair(
    node: NodeArgument,
    reason: Why,
    step: Annotated[
        Step | None, typer.Option(help="Start at this step of the pool's ladder.")
    ] = None,
    yes: Yes = False,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Repair a node now, even a healthy one. Shows what will happen, and asks."""
    from cli.commands import repair_and_drain

    with connected(directory) as deployment:
        request = repair_and_drain.new_request(deployment, "repair", node, reason, step=step)
        show(repair_and_drain.ask(deployment, request, cluster, _asking(output, yes=yes)), output)


@reporting_errors()
def drain(
    reason: Why,
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", help="The nodes, in the order in which to drain them."),
    ] = None,
    selectors: Annotated[
        list[str] | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="Or their labels, as for kubectl."),
    ] = None,
    length: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long each node stays cordoned.")
    ] = "4h",
    delete_emptydir_data: Annotated[
        bool,
        typer.Option(
            "--delete-emptydir-data",
            help="Also evict pods with data in an emptyDir, which is lost.",
        ),
    ] = False,
    yes: Yes = False,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Drain nodes, and keep each cordoned for a while. Shows what will happen, and asks."""
    from cli.arguments import duration_of
    from cli.commands import drain_several, repair_and_drain

    cordoned_for = duration_of("--for", length)
    selector = drain_several.only_selector(selectors or ())
    names = drain_several.checked(nodes or (), selector)
    agrees = _asking(output, yes=yes)
    with connected(directory) as deployment:
        request = repair_and_drain.new_request(
            deployment,
            "drain",
            names[0] if len(names) == 1 else None,
            reason,
            length=cordoned_for,
            delete_emptydir_data=delete_emptydir_data,
        )
        if request.node:
            show(repair_and_drain.ask(deployment, request, cluster, agrees), output)
        else:
            batch = drain_several.as_batch(request, names, selector)
            show(drain_several.ask(deployment, batch, cluster, agrees), output)


@reporting_errors()
def cancel(
    target: Annotated[
        str,
        typer.Argument(
            metavar="NODE|INCIDENT|BATCH",
            help=f"{NODE_OR_INCIDENT_HELP} Or the id that a `drain` of several nodes printed.",
        ),
    ],
    reason: Why = "",
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """End a repair, a failover or a drain for good, and remove nodemend's cordon and taints."""
    from cli.commands.cancel import cancel

    with connected(directory) as deployment:
        show(cancel(deployment, target, cluster, reason), output)


def _asking(output: Format, *, yes: bool) -> Callable[[list[Line]], bool]:
    def agrees(plan: list[Line]) -> bool:
        if output == "text":
            show(CommandResult({}, plan), output)
        elif not yes:  # stdout is for the one object
            with redirect_stdout(sys.stderr):
                show(CommandResult({}, plan), "text")
        if yes:
            return True
        typer.echo("Go ahead? [y/N] ", nl=False, err=True)
        answer = sys.stdin.readline() if sys.stdin else ""
        if not answer:
            typer.echo(err=True)
            raise Unusable("There is nobody to ask, so nothing was requested. Add --yes.")
        return answer.strip().lower() in ("y", "yes")

    return agrees


@reporting_errors()
def pause(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever finds the pause.")],
    cluster: Clusters = None,
    pool: Pools = None,
    node: Nodes = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long.", show_default="4h")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Or its end, as 2026-03-10T09:00:00Z.")
    ] = None,
    drains: Annotated[bool, typer.Option("--drains", help="Stop drains too.")] = False,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Stop repairs for a while: on a node, a pool, a cluster or, with none named, everywhere."""
    from cli.commands import pause_and_resume
    from cli.pause_scope import Scope

    end = pause_and_resume.expiry(length, until)
    with connected(directory) as deployment:
        scope = Scope.given(deployment, cluster, pool, node)
        show(pause_and_resume.pause(deployment, scope, reason, end, drains=drains), output)


@reporting_errors()
def resume(
    cluster: Clusters = None,
    pool: Pools = None,
    node: Nodes = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """End a pause. With --node, also take back a node after a hand-over or a `cancel`."""
    from cli.commands import pause_and_resume
    from cli.pause_scope import Scope

    with connected(directory) as deployment:
        scope = Scope.given(deployment, cluster, pool, node)
        show(pause_and_resume.resume(deployment, scope), output)


@reporting_errors()
def approve(
    target: NodeOrIncident,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Allow the one step that a repair is waiting for."""
    from cli.commands.approvals import answer

    with connected(directory) as deployment:
        show(answer(deployment, target, cluster, approved=True), output)


@reporting_errors()
def deny(
    target: NodeOrIncident,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Refuse the step that a repair is waiting for, and hand the node to a person."""
    from cli.commands.approvals import answer

    with connected(directory) as deployment:
        show(answer(deployment, target, cluster, approved=False), output)


COMMANDS = (repair, drain, cancel, pause, resume, approve, deny)
