"""`ravla plan`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ravla.cli import options
from ravla.cli.console import print_json, print_successes, print_trained, stderr, stdout
from ravla.core.errors import ConfigError

app = typer.Typer(help="Chain taught skills to reach a goal.", no_args_is_help=True, rich_markup_mode=None)
PlannerFolder = Annotated[str | None, Option("--planner", help="A trained planner; by default the bundled one.")]


@app.command()
def run(
    goal: Annotated[str, Argument(help='Such as "stack the red block on the blue one".')],
    buffer: options.Buffer,
    env: Annotated[str, Option(help="blocks, or module:function.")] = "blocks",
    seed: Annotated[int, Option(min=0, max=2**31, help="The starting scene.")] = 0,
    output: Annotated[Path, Option("-o", "--output", help="The video.")] = Path("plan.mp4"),
    limit: Annotated[int, Option(min=1, max=100, help="The most skills to run.")] = 12,
    no_focus: Annotated[
        bool, Option("--no-focus", help="Let the policy see colours that are not its skill's.")
    ] = False,
    planner: PlannerFolder = None,
    checkpoint: options.Checkpoint = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Reach a goal with the buffer's skills, show the steps and write a video. Exits with 1 if it is not reached."""
    if output.suffix != ".mp4" or output.is_dir():
        raise ConfigError(f"Got -o {output}; expected the name of an .mp4 file.")
    from ravla.evaluation.trials import Setup
    from ravla.planner import Planner, Skills, Step, pursue
    from ravla.planner.film import PlanVideo
    from ravla.sim.blocks import make_world

    def show(step: Step) -> None:
        (stderr if json else stdout)(f"{step.skill}: {'worked' if step.worked else 'failed'}")

    policy = Setup(env, buffer, checkpoint, device=device).policy()
    skills, loaded = Skills(policy, focus=not no_focus), Planner.load(planner, device)
    with closing(make_world(env, goal)) as world:
        video = PlanVideo(goal, world.fps / policy.buffer.spec.stride)
        world.reset(seed)
        outcome = pursue(goal, loaded, skills, world, limit=limit, watch=video.watch, after_step=show)
        video.watch(world.observe(), outcome.reason)
    video.save(output)
    if json:
        print_json({"goal": goal, **asdict(outcome), "video": str(output)})
    else:
        stdout(f"{outcome.reason} Video: {output}")
    if not outcome.met:
        raise SystemExit(1)


@app.command("eval")
def evaluate(
    trials: Annotated[int, Option(min=1, max=100_000, help="How many problems of each kind.")] = 20,
    seed: Annotated[int, Option(min=0, max=2**31, help="The first problem.")] = 1000,
    output: Annotated[Path | None, Option("-o", "--output", help="A folder for results; a run resumes there.")] = None,
    planner: PlannerFolder = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Score grasp and stack plans in symbols, and goals of 2 to 4 steps with the real policy, in the block world."""
    from ravla.planner.trials import evaluate

    tallies = evaluate(planner, range(seed, seed + trials), output, device)
    if json:
        print_json({**{name: tally["rate"] for name, tally in tallies.items()}, "trials": trials, "tallies": tallies})
    else:
        print_successes(f"The block world, seeds {seed} to {seed + trials - 1}:", tallies)


@app.command()
def teach(output: Annotated[str, Option("-o", "--output", help="The buffer to create or add to.")]) -> None:
    """Record three scripted demonstrations of each of the block world's skills."""
    from ravla.buffer.store import Store
    from ravla.sim.blocks import BlockWorld

    store = Store(output)
    with closing(BlockWorld()) as world:
        taught = {store.add(episode) for episode in world.lessons()}
    stdout(f"{output} has {len(taught)} demonstrations of the block world's skills.")


@app.command()
def train(
    output: Annotated[Path, Option("-o", "--output", help="The new planner's folder.")],
    settings: Annotated[list[str] | None, options.words("[key=value]...", "Settings.")] = None,
    config: Annotated[str, Option(help="A preset's name or a YAML file.")] = "default",
    device: options.Device = None,
) -> None:
    """Train a planner in the block world. After a kill, the same command resumes."""
    from ravla.planner.config import load_config
    from ravla.planner.training import train

    train(output, load_config(config, options.with_device(settings, device)))
    print_trained(output, f"ravla plan eval --planner {output}")
