"""`ravla motion`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ravla.cli import options
from ravla.cli.console import print_json, print_table, print_trained, stdout
from ravla.core.errors import ConfigError
from ravla.core.progress import track
from ravla.motion import require_extra

app = typer.Typer(help="Move a Franka arm around obstacles.", no_args_is_help=True, rich_markup_mode=None)
FILMED = 6  # trials
Workers = Annotated[int | None, Option(min=1, help="At most this many processes; by default one for each core.")]


@app.command()
def generate(
    output: Annotated[Path, Option("-o", "--output", help="The data set's folder.")],
    scenes: Annotated[int, Option(min=1, max=1_000_000, help="How many scenes, with up to 8 paths each.")] = 900,
    seed: Annotated[int, Option(min=0, max=2**31, help="Another seed gives other scenes.")] = 0,
    workers: Workers = None,
) -> None:
    """Make scenes and have the experts solve them. The same command resumes, or adds more scenes."""
    require_extra()
    from ravla.motion.examples import generate

    examples = generate(output, scenes, seed, workers)
    stdout(f"{output} has {len(examples.paths)} paths in {len(examples.clouds)} scenes.")
    stdout(f"Train on them with `ravla motion train {output} -o CHECKPOINT`.")


@app.command()
def train(
    arguments: Annotated[list[str], options.words("DATA [key=value]...", "What `generate` made, and settings.")],
    output: Annotated[Path, Option("-o", "--output", help="The new checkpoint's folder.")],
    config: Annotated[str, Option(help="default, paper or a YAML file.")] = "default",
    device: options.Device = None,
) -> None:
    """Train the network, and store the paths as its library. After a kill, the same command resumes."""
    from ravla.motion.settings import load_config

    data, settings = options.split_settings(arguments)
    if len(data) != 1:
        raise ConfigError(f"Got the data sets {data}; expected one folder that `ravla motion generate` made.")
    chosen = load_config(config, options.with_device(settings, device))
    require_extra()
    from ravla.motion.training import train

    train(Path(data[0]), output, chosen)
    print_trained(output, f"ravla motion eval --checkpoint {output}")


@app.command("eval")
def evaluate(
    checkpoint: options.Checkpoint = None,
    method: Annotated[
        str, Option(help="ravla, one-look, network, straight, refined, task-space or joint-space.")
    ] = "ravla",
    trials: Annotated[int, Option(min=1, max=100_000, help="How many problems; the kinds of scene take turns.")] = 30,
    seed: Annotated[int, Option(min=0, max=2**31, help="The first problem.")] = 1000,
    video: Annotated[Path | None, Option(help=f"An .mp4 file for the first {FILMED} trials.")] = None,
    workers: Workers = None,
    device: Annotated[str, Option(help="Where the network runs, in each worker.")] = "cpu",
    json: options.Json = False,
) -> None:
    """Solve problems in scenes that were not trained on, with MuJoCo as the judge."""
    require_extra()
    if video:
        from ravla.sim.rendering import choose_backend

        if video.suffix != ".mp4" or video.is_dir():
            raise ConfigError(f"Got --video {video}; expected the name of a file that ends in .mp4.")
        choose_backend()
    from ravla.motion.evaluation import MotionSetup, run_trials, summary

    setups = [MotionSetup(method, checkpoint, device)]
    results = [result for (result,) in run_trials(setups, range(seed, seed + trials), workers)]
    scores = summary([trial for trial, _ in results])
    if json:
        print_json({"method": method, **scores, "results": [asdict(trial) for trial, _ in results]})
    else:
        rows = [_row(name, score) for name, score in (scores["scenes"] | {"all": scores}).items()]
        columns = ["scenes", "successes", "95% interval", "collisions", "no path", "seconds each"]
        print_table(f"{method}, seeds {seed} to {seed + trials - 1}:", columns, rows)
    if video:
        from ravla.motion.film import filmed, save_video

        save_video(video, track(filmed(results[:FILMED]), f"Filming {video}"))


def _row(name: str, score: Mapping[str, Any]) -> list[object]:
    successes, interval = f"{score['successes']} of {score['trials']}", "{:.0%} to {:.0%}".format(*score["interval"])
    return [name, successes, interval, score["collisions"], score["refusals"], f"{score['seconds']:.2f}"]
