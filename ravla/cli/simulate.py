"""`ravla demo` and `ravla record`."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ravla.cli.console import print_json, print_successes, stdout
from ravla.cli.options import Device, Json, Workers
from ravla.core.errors import ConfigError
from ravla.core.progress import track


def demo(
    output: Annotated[Path, Option("-o", "--output", help="The folder for all that it makes.")] = Path("ravla-demo"),
    env: Annotated[str, Option(help="The task to teach.")] = "metaworld/shelf-place-v3",
    trials: Annotated[int | None, Option(min=1, help="For each method; by default 10, and 4 for a baseline.")] = None,
    workers: Workers = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Teach an unseen task with three demonstrations; show the success rate and a video."""
    from ravla.demo import run_demo

    result = run_demo(env, output, trials, device, workers)
    if json:
        print_json({"env": env, "methods": result.tallies, "video": str(result.video)})
        return
    print_successes(f"{env} from three demonstrations, on new starting positions:", result.tallies)
    stdout(f"Teaching took {result.teaching_s:.1f} s and changed no weight. Video: {result.video}")


def record(
    env: Annotated[str, Argument(help="metaworld/TASK, libero_SUITE[/NUMBER], or module:function.")],
    output: Annotated[Path, Option("-o", "--output", help="The new data set's folder.")],
    count: Annotated[int, Option("-n", min=1, help="How many successful demonstrations of a task.")] = 3,
    seed: Annotated[int, Option(min=0, help="The first starting position to try.")] = 0,
    source: Annotated[Path | None, Option("--from", help="Replay LIBERO's HDF5 file, or a folder of them.")] = None,
) -> None:
    """Record scripted or replayed demonstrations as a LeRobot v3.0 data set."""
    from ravla.data import write_lerobot
    from ravla.sim import demonstrations, make_simulator, replayed, suite_tasks

    if source and seed:
        raise ConfigError("Got --seed and --from, but a recorded demonstration has its own start. Leave out --seed.")
    total = count * (len(suite_tasks(env)) or 1)
    if source:
        write_lerobot(track(replayed(env, source, count), "Replaying", total), output)
    else:
        with closing(make_simulator(env)) as simulator:
            write_lerobot(track(islice(demonstrations(simulator, seed), count), "Recording", total), output)
    stdout(f"Recorded {total} demonstration(s) in {output}.")
