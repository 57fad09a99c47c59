"""Declares the commands that show what has happened."""

from typing import Annotated, Literal

import typer

from cli.interface.options import NODE_OR_INCIDENT_HELP, ClusterOption, Directory, Output, connected
from cli.output import reporting_errors, show, warn
from cli.unusable import Unusable


@reporting_errors()
def history(
    node: Annotated[
        str | None, typer.Argument(metavar="[NODE]", help=NODE_OR_INCIDENT_HELP)
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only the last 7d, 12h and so on.")
    ] = None,
    limit: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="Timelines to show. With --since or 0, the summary counts all."
        ),
    ] = 20,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Show incidents' timelines, outages, the time to repair and each step's success."""
    from cli.commands.history import history

    with connected(directory) as deployment:
        show(history(deployment, node, cluster, since, limit), output)


@reporting_errors()
def report(
    since: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The last 7d, 12h and so on. By default 30d."),
    ] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="One calendar month, in UTC.")
    ] = None,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Annotated[
        Literal["text", "json", "csv", "html"],
        typer.Option("--output", "-o", help="The form of the result."),
    ] = "text",
    sheet: Annotated[
        Literal["outages", "nodes", "upgrades"] | None,
        typer.Option(help="What `-o csv` lists. By default outages; nodes unfolds mass failures."),
    ] = None,
) -> None:
    """Show outages and upgrades against the period before, and observe mode's scorecard."""
    from cli.commands.report import report

    if sheet and output != "csv":
        raise Unusable("--sheet needs -o csv. Every other form has both outages and upgrades.")
    with connected(directory) as deployment:
        found = report(deployment, cluster, since, month)
        # As bytes, so that a file is UTF-8 with the same line ends on any system.
        if output == "csv":
            from cli.past.sheet import nodes, outages, upgrades

            write = {"outages": outages, "nodes": nodes, "upgrades": upgrades}[sheet or "outages"]
            typer.echo(write(found.data).encode(), nl=False)
            if not sheet and found.data["upgrades"]:
                warn("This lists outages. Add `--sheet upgrades` for the period's upgrades.")
        elif output == "html":
            from cli.past.page import page

            typer.echo(page(found.data).encode())
        else:
            show(found, output)


COMMANDS = (history, report)
