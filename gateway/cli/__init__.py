"""The command line. Each command's module is imported only when that command runs."""

import gc
import sys
from importlib import import_module

import click

from agent_core.errors import Problem

#: By command: the module that defines it, and its summary, so that --help imports none of them.
COMMANDS = {
    "serve": ("serve", "Run the channels, the scheduler and the web pages."),
    "setup": ("setup", "Enter and check the keys, and become the owner."),
    "doctor": ("doctor", "Check everything, and say how to mend each fault."),
    "packages": ("packages", "Install Python libraries for everyone's commands."),
    "pair": ("people", "Let someone in by their pairing code."),
    "people": ("people", "List who is in, and who is waiting."),
    "revoke": ("people", "Shut an account out."),
    "dashboard": ("dashboard", "Print a link that signs you in to the dashboard."),
    "usage": ("usage", "Report the spending by day, model and person."),
    "audit": ("audit", "Search the audit log."),
    "memory": ("memory", "Edit your memories as a Markdown file."),
    "export": ("backup", "Write all data to a file."),
    "import": ("backup", "Read an export into this installation."),
    "service": ("service", "Run MiniClaw as a user service."),
    "mcp": ("mcp", "Serve an editor over MCP on stdio."),
    "install": ("editors", "Add MiniClaw to an editor's MCP settings."),
    "uninstall": ("editors", "Remove MiniClaw from an editor's MCP settings."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        members = vars(import_module(f"{__name__}.{COMMANDS[name][0]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, about) for name, (_, about) in COMMANDS.items()])


@click.group(cls=Commands, invoke_without_command=True)
@click.version_option(package_name="miniclaw-gateway", prog_name="miniclaw")
@click.pass_context
def miniclaw(ctx: click.Context) -> None:
    """With no command, chat in the terminal."""
    if not ctx.invoked_subcommand:
        from gateway.cli.chat import chat

        chat()


def main() -> None:
    gc.disable()  # collecting while the SDKs load only wastes time; `running.run` turns it on
    try:
        miniclaw()
    except Problem as problem:
        sys.exit(str(problem))
