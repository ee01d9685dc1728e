"""A policy behind `ravla serve`, from the robot's side. Loads no torch."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import fields
from typing import Any

import numpy as np
from websockets import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from ravla.buffer.observation import live_frames, live_state
from ravla.core.errors import ServerError
from ravla.robots.spec import RobotSpec
from ravla.serving import wire
from ravla.serving.access import key_header
from ravla.serving.reply import Images, Reply


class RemotePolicy(AbstractContextManager["RemotePolicy"]):
    def __init__(self, url: str, api_key: str | None = None, timeout_s: float = 30.0) -> None:
        """Connect to `ws://host:port` or `host:port`. Use it in a `with` block, or call `close`."""
        self.url, self.timeout_s = url if "://" in url else f"ws://{url}", timeout_s
        self._exit, self._fresh = ExitStack(), True
        options: dict[str, Any] = {"compression": None, "proxy": None, "open_timeout": timeout_s, "close_timeout": 1}
        try:
            opening = connect(self.url, additional_headers=key_header(api_key), max_size=wire.MAX_BYTES, **options)
            self._socket = self._exit.enter_context(opening)
        except InvalidStatus as error:
            reason = error.response.body[:500].decode(errors="replace").strip()
            raise ServerError(f"{self.url} refused the connection ({error.response.status_code}): {reason}") from error
        except (OSError, ValueError, WebSocketException) as error:
            raise ServerError(
                f"Cannot reach {self.url}: {error}. Start `ravla serve`, or check the address."
            ) from error
        try:
            self.spec = self._read_spec(self._exchange(None))
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._exit.close()

    def reset(self) -> None:
        """Begin a new episode with the next call."""
        self._fresh = True

    def act(
        self, images: Images, state: np.ndarray, instruction: str | None = None, executed: int | None = None
    ) -> Reply:
        """See `LocalPolicy.act`. Frames are resized here, by the robot's rule, so that less is sent."""
        frames = dict(zip(self.spec.cameras, live_frames(images, self.spec), strict=True))
        request = {"images": frames, "state": live_state(state, self.spec), "prompt": instruction}
        answer = self._exchange(wire.encode(request | {"executed": executed, "reset": self._fresh}))
        self._fresh = False
        if missing := [field.name for field in fields(Reply) if field.name not in answer]:
            raise ServerError(f"The reply from {self.url} lacks {missing}. Run the same ravla on both sides.")
        return Reply(**{field.name: answer[field.name] for field in fields(Reply)})

    def _read_spec(self, metadata: dict[str, Any]) -> RobotSpec:
        if not isinstance(metadata.get("robot"), dict):
            raise ServerError(f"{self.url} does not say which robot it serves; expected `ravla serve` there.")
        if preset := metadata.get("preset"):
            raise ServerError(f"{self.url} expects openpi's {preset} client. Start it without --preset for this one.")
        return RobotSpec.from_dict(metadata["robot"])

    def _exchange(self, request: bytes | None) -> dict[str, Any]:
        try:
            if request is not None:
                self._socket.send(request)
            answer = self._socket.recv(self.timeout_s)
        except ConnectionClosed as error:
            raise ServerError(f"The connection to {self.url} is gone ({error}). Connect again.") from error
        except BaseException as error:
            self.close()  # or the late reply would be taken for the answer to the next request
            if isinstance(error, TimeoutError):
                raise ServerError(f"{self.url} gave no answer in {self.timeout_s:g} s. Connect again.") from error
            raise
        if isinstance(answer, str):
            raise ServerError(f"{self.url} refused the request: {answer}")
        return wire.decode(answer)
