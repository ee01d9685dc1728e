"""From wherever the arm is to where a taught skill begins, and then the skill."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from ravla.core.errors import ConfigError, ObservationError, RobotError
from ravla.motion.inputs import checked_target
from ravla.motion.planner import MotionRobot, Planner
from ravla.policy.policy import Policy
from ravla.policy.session import Output


class SkilledRobot(MotionRobot, Protocol):
    def observe(self) -> tuple[Mapping[str, np.ndarray], np.ndarray]:
        """The images and the state, as `Policy.act` takes them."""

    def act(self, action: np.ndarray) -> None:
        """Run one of the policy's actions."""


def hand_over(
    planner: Planner,
    policy: Policy,
    robot: SkilledRobot,
    instruction: str,
    target_of: Callable[[np.ndarray], np.ndarray] = lambda state: state[:7],
    max_looks: int = 1000,
) -> Output:
    """Move around obstacles to the first state of the retrieved demonstration, then run the skill until it is done.

    `target_of` turns a state into joint angles or a hand pose. Returns the policy's last output, which is not `done`
    if `max_looks` ran out. The skill itself knows nothing of the cloud, and does not start after a `NoPathError`.
    """
    if not (isinstance(max_looks, int) and max_looks > 0):
        raise ConfigError(f"max_looks is {max_looks!r}; expected a whole number from 1.")
    (source,) = policy.buffer.search(*robot.observe(), instruction)
    first = next(episode for episode in policy.buffer.episodes if episode.id == source.episode).states[0]
    try:
        target = checked_target(target_of(first))
    except ObservationError as error:
        raise RobotError(
            f"The demonstration's first state is no target for a Franka. {error} If the state does not begin with the "
            "7 joint angles, give target_of=."
        ) from error
    planner.move(robot, target)
    session = policy.session()
    for _ in range(max_looks):
        if (output := session.act(*robot.observe(), instruction)).done:
            break
        for action in output.actions:
            robot.act(action)
    return output
