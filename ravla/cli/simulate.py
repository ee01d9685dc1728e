"""`ravla demo` and `ravla record`."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ravla.cli.console import print_json, print_successes, stdout
from ravla.cli.options import Json
from ravla.progress import track


def demo(
    output: Annotated[Path, Option("-o", "--output", help="The folder for all that it makes.")] = Path("ravla-demo"),
    env: Annotated[str, Option(help="The task to teach.")] = "metaworld/shelf-place-v3",
    trials: Annotated[int, Option(min=1, help="Trials for each method.")] = 10,
    json: Json = False,
) -> None:
    """Teach an unseen task with three demonstrations; show the success rate and a video."""
    from ravla.demo import run_demo

    result = run_demo(env, output, trials)
    if json:
        print_json({"env": env, "methods": result.tallies, "video": str(result.video)})
        return
    print_successes(f"{env} from three demonstrations, on new starting positions:", result.tallies)
    stdout(f"Teaching took {result.teaching_s:.1f} s and changed no weight. Video: {result.video}")


def record(
    env: Annotated[str, Argument(help="metaworld/TASK, or module:function.")],
    output: Annotated[Path, Option("-o", "--output", help="The new data set's folder.")],
    count: Annotated[int, Option("-n", min=1, help="How many successful demonstrations.")] = 3,
    seed: Annotated[int, Option(min=0, help="The first starting position to try.")] = 0,
) -> None:
    """Record scripted demonstrations as a LeRobot v3.0 data set."""
    from ravla.data import write_lerobot
    from ravla.sim import demonstrations, make_simulator

    with closing(make_simulator(env)) as simulator:
        write_lerobot(track(islice(demonstrations(simulator, seed), count), "Recording", count), output)
    stdout(f"Recorded {count} demonstration(s) in {output}.")
