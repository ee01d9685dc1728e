"""`ravla plan`."""

import typer

app = typer.Typer(help="Chain taught skills to reach a goal.", no_args_is_help=True, rich_markup_mode=None)
