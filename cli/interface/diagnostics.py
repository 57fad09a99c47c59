"""Declares the command that checks a deployment."""

from typing import Annotated

import typer

from cli.interface.options import ClusterOption, Directory, Output, connected
from cli.output import reporting_errors, show


@reporting_errors()
def doctor(
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Have the app send a test to every channel.")
    ] = False,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the app has for each answer.")
    ] = "90s",
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Check every stored row, however long it takes.")
    ] = False,
    cluster: ClusterOption = None,
    directory: Directory = None,
    output: Output = "text",
) -> None:
    """Check each link of a deployment, and print the fix for each that fails."""
    from cli.arguments import duration_of
    from cli.commands.doctor import doctor

    patience = duration_of("--wait", wait)
    with connected(directory) as deployment:
        report = doctor(deployment, cluster, patience, send_test=send_test, all_rows=all_rows)
        show(report, output)


COMMANDS = (doctor,)
