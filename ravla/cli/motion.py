"""`ravla motion`."""

import typer

app = typer.Typer(help="Move a Franka arm around obstacles.", no_args_is_help=True, rich_markup_mode=None)
