"""`ravla eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ravla.cli import options
from ravla.cli.console import print_json, print_successes, print_table, stdout
from ravla.core.errors import ConfigError

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

USAGE = (
    "metaworld/TASK, libero_SUITE[/NUMBER] or module:function; with none, score recorded episodes. "
    "Then any policy.* settings."
)


def evaluate(
    buffer: options.Buffer,
    arguments: Annotated[list[str] | None, options.words("[ENV] [key=value]...", USAGE)] = None,
    checkpoint: options.Checkpoint = None,
    method: options.Method = None,
    trials: Annotated[int, Option(min=1, max=1_000_000, help="How many starting positions for a task.")] = 20,
    seed: Annotated[int, Option(min=0, max=2**31, help="The first starting position.")] = 1000,
    output: Annotated[Path | None, Option("-o", "--output", help="A folder for results; a run resumes there.")] = None,
    videos: Annotated[bool, Option("--videos", help="Save a video of each failure under -o.")] = False,
    workers: options.Workers = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run trials in a simulator or, with no ENV, score actions on episodes that were not trained on."""
    envs, settings = options.split_settings(arguments)
    if len(envs) > 1:
        raise ConfigError(f"Got the environments {envs}; expected one.")
    if videos and not (envs and output):
        raise ConfigError("--videos needs an ENV to film and a folder to write to; give both, the folder with -o.")
    from ravla.core.processes import worker_pool
    from ravla.evaluation.scores import tally
    from ravla.evaluation.trials import Setup, default_workers, run_suite

    setup = Setup(envs[0] if envs else "", buffer, checkpoint, method, tuple(settings), device)
    policy = setup.policy()
    if not envs:
        _offline(policy, output, json)
        return
    with worker_pool(min(workers or default_workers(policy), trials)) as pool:
        results = run_suite(setup, range(seed, seed + trials), pool, output, videos)
    rows = [{"env": env, **asdict(trial)} for env, done in results.items() for trial in done]
    score = tally([row["success"] for row in rows])
    tasks = {env: tally([trial.success for trial in done]) for env, done in results.items()}
    if json:
        print_json({"env": setup.env, "method": policy.method, **score, "tasks": tasks, "results": rows})
        return
    each = {f"{policy.method} on {env}": scored for env, scored in tasks.items() if len(tasks) > 1}
    print_successes(f"{setup.env}, seeds {seed} to {seed + trials - 1}:", each | {policy.method: score})
    if output:
        stdout(f"Each trial's result is under {output}.")


def _offline(policy: "Policy", output: Path | None, json: bool) -> None:
    from ravla.evaluation.offline import mean_errors, predict_held_out
    from ravla.inspection.page import plot_predictions

    predictions = predict_held_out(policy)
    errors = mean_errors(predictions)
    page = str(plot_predictions(predictions, errors, policy.method, output)) if output else None
    if json:
        print_json({"method": policy.method, "action_error": errors[policy.method], "errors": errors, "plot": page})
        return
    rows = [(method, f"{error:.3f}") for method, error in errors.items()]
    print_table(f"{len(predictions)} episode(s) that were not trained on:", ["method", "action error"], rows)
    stdout(f"The plots are in {page}." if page else "Add -o FOLDER for plots of predicted against recorded actions.")
