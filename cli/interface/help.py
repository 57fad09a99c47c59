"""Adjusts how `--help` shows the options."""

from typing import Any

from typer.core import TyperGroup


class PlainFlags(TyperGroup):
    """Removes Typer's `<bool>` label from flags, which reads as if they took a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Clears the label of every flag of every command, and then parses as usual."""
        commands: list[Any] = [self]
        for command in commands:
            commands += getattr(command, "commands", {}).values()
            for option in command.get_params(ctx):
                if getattr(option, "is_flag", False):
                    option.metavar = ""
        return super().parse_args(ctx, args)
