"""One trial in a simulator."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

from ravla.core.errors import ObservationError, RobotError
from ravla.policy.policy import Policy
from ravla.policy.session import Output
from ravla.robots.spec import UNNAMED, RobotSpec
from ravla.sim import Observation, Simulator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    seed: int
    success: bool
    steps: int
    failure: str | None = None  # the policy's own reason for stopping, if it gave one


def require_robot(simulator: Simulator, spec: RobotSpec) -> None:
    if simulator.robot not in (None, spec.name):
        hint = f"Index its demonstrations with --robot {simulator.robot}." if spec.name == UNNAMED else ""
        raise RobotError(
            f"The environment has the robot {simulator.robot!r}, but the buffer is for {spec.name!r}. "
            + (hint or "Use a buffer of demonstrations from this environment's robot.")
        )
    if not spec.same_rate(simulator.fps):
        raise RobotError(
            f"The environment runs at {simulator.fps:g} steps a second, but the demonstrations at {spec.fps:g}. "
            "Record them at the rate at which the robot runs."
        )


def run_trial(
    policy: Policy, simulator: Simulator, seed: int, watch: Callable[[Observation, Output], None] | None = None
) -> Trial:
    """Run until the first success, the step limit, or an observation that the policy refuses, as after a collision.

    The policy gets images, state and instruction only.
    """
    require_robot(simulator, policy.buffer.spec)
    session, steps = policy.session(seed), 0
    simulator.reset(seed)
    while True:
        seen = simulator.observe()
        try:
            output = session.act(seen.images, seen.state, seen.instruction)
        except ObservationError as error:
            if not steps:  # the environment does not fit the demonstrations
                raise
            log.warning("The trial from seed %d fails at step %d, where the policy stops: %s", seed, steps, error)
            return Trial(seed, False, steps, str(error))
        if watch:
            watch(seen, output)
        holding = output.done or output.failure  # which needs no more looks
        for action in cycle(output.actions) if holding else output.actions:
            success, ended = simulator.step(action)
            steps += 1
            if success or ended or steps >= simulator.max_steps:
                if watch:
                    watch(simulator.observe(), output)
                return Trial(seed, success, steps, output.failure)
