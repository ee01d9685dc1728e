"""One action for each tick of a control loop, from chunks that take several ticks to compute. Loads no torch."""

from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractContextManager

import numpy as np

from ravla.core.errors import ConfigError, HaltError, RavlaError
from ravla.serving.reply import Actor, Images, Reply

MIN_CONFIDENCE = 0.2
UNSURE_REPLIES = 3  # replies in a row with low confidence that halt a moving robot; one is enough before it moves
BLEND = 4  # steps over which a new chunk takes over from the old one


class Executor(AbstractContextManager["Executor"]):
    """One episode. Call `next_action` once a tick, and run what it returns."""

    def __init__(
        self,
        policy: Actor,
        observe: Callable[[], tuple[Images, np.ndarray]],
        instruction: str | None = None,
        *,
        min_confidence: float = MIN_CONFIDENCE,
        worker: futures.Executor | None = None,
        dry_run: bool = False,
    ) -> None:
        """`observe` gives the present frames and state. It is called on the loop's thread, when a request is due.

        `worker` runs the requests; by default a thread of the executor's own. With `dry_run`, the policy is told
        that no action is run.
        """
        if not 0 <= min_confidence <= 1:
            raise ConfigError(f"The least confidence is {min_confidence}; expected 0 to 1.")
        self.policy, self.spec, self.instruction, self.min_confidence = policy, policy.spec, instruction, min_confidence
        self.reply: Reply | None = None  # the latest
        self.steps = 0  # actions given so far
        self._observe, self._worker = observe, worker or futures.ThreadPoolExecutor(1, "ravla-executor")
        self._plan = np.empty((0, self.spec.action_dim), np.float32)  # row 0 is for this tick
        self._pending: futures.Future[Reply] | None = None
        self._asked_at = self._unsure = 0
        self._last: np.ndarray | None = None
        self._halt: HaltError | None = None
        self._dry_run = dry_run
        policy.reset()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for the request under way, so that the policy is free for another episode."""
        self._halt = self._halt or HaltError("The executor is closed. Make a new one for each episode.")
        self._worker.shutdown()

    def next_action(self) -> np.ndarray | None:
        """The (A,) action for this tick, or None once the task is done. Only the first call waits for the policy.

        Raises `HaltError`, now and at every later call, if the policy raises, is unsure, or is too slow; and after a
        failure, once it has given the action that holds the robot where it is.
        """
        if self._halt:
            raise self._halt
        try:
            return self._advance()
        except RavlaError as error:
            self._halt = HaltError(f"Halted after {self.steps} steps. {error}")
            raise self._halt from error

    def _advance(self) -> np.ndarray | None:
        if self.reply is None:
            self.reply = self._adopt(self._ask().result())  # the robot stands still, so no step goes stale
        elif self._pending and self._pending.done():
            self.reply, self._pending = self._adopt(self._pending.result()), None
        if self.reply.done:
            return None
        if self.reply.failure:  # a blocked arm would go on pushing towards its last target
            self._halt = HaltError(f"Halted after {self.steps} steps. {self.reply.failure}")
            return np.array(self.reply.actions[0], np.float32)
        if not len(self._plan):
            raise HaltError(
                f"The actions ran out: a reply must come within {self.spec.window // 2} steps, half a chunk. Lower "
                "the speed, use a faster machine or network, or index with a larger robot.window."
            )
        if self._pending is None and self.steps - self._asked_at >= min(self.spec.stride, self.spec.window // 2):
            self._pending = self._ask()
        action, self._plan = self._plan[0], self._plan[1:]
        if self._last is not None:
            action = self.spec.paced(action, self._last, np.asarray(self.reply.max_step, np.float32))
        self._last, self.steps = action, self.steps + 1
        return action.copy()

    def _ask(self) -> "futures.Future[Reply]":
        images, state = self._observe()
        images = {camera: np.array(frame) for camera, frame in images.items()}  # drivers reuse their memory
        executed, self._asked_at = 0 if self._dry_run else self.steps - self._asked_at, self.steps
        return self._worker.submit(self.policy.act, images, np.array(state), self.instruction, executed)

    def _adopt(self, reply: Reply) -> Reply:
        """Make `reply` the plan, less the steps that went by while it was computed."""
        chunk = np.array(reply.chunk, np.float32)
        if chunk.shape[1:] != (self.spec.action_dim,) or not np.isfinite(chunk).all():
            raise HaltError(f"Got a chunk of shape {chunk.shape}; expected finite rows of {self.spec.action_dim}.")
        self._unsure = 0 if reply.confidence >= self.min_confidence else self._unsure + 1
        if not (reply.done or reply.failure) and self._unsure >= (UNSURE_REPLIES if self.steps else 1):
            raise HaltError(
                f"The confidence is {reply.confidence:.2f}, below {self.min_confidence:g}: the scene is unlike the "
                "demonstrations. Check the cameras and the objects, or demonstrate this case."
            )
        plan = chunk[self.steps - self._asked_at :]
        overlap = min(BLEND, len(plan), len(self._plan))
        old_share = np.linspace(1, 0, overlap + 2)[1:-1, None] * ~self.spec.grips  # "half open" may be no command
        plan[:overlap] = self.spec.action_space.blend(plan[:overlap], self._plan[:overlap], old_share)
        self._plan = plan
        return reply
