"""The `ravla` command: arguments, progress and tables. Commands import their work late, so `--help` loads no torch."""

import sys

import typer

from ravla.cli import buffers, evaluate, motion, plan, serve, simulate, train
from ravla.cli.console import reporting, stderr
from ravla.core.errors import RavlaError
from ravla.core.processes import quiet_libraries

app = typer.Typer(
    help="Teach a robot a new task with three demonstrations, in seconds, with no retraining.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(simulate.demo)
app.command()(simulate.record)
app.command()(buffers.index)
app.command()(buffers.inspect)
app.command()(buffers.alias)
app.command()(buffers.remove)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(serve.serve)
app.command(context_settings={"ignore_unknown_options": True})(serve.run)  # LeRobot reads the --robot.* flags
app.add_typer(plan.app, name="plan")
app.add_typer(motion.app, name="motion")


def main(arguments: list[str] | None = None) -> None:
    """A user's mistake ends with status 2 and a message, never a traceback."""
    quiet_libraries()
    try:
        with reporting():
            app(arguments, prog_name="ravla")
    except RavlaError as error:
        stderr(f"Error: {error}")
        sys.exit(2)
