from contextlib import ExitStack

import pytest
from reacher import taught
from websockets.sync.client import connect

from ravla.serving import Server, wire


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def serve(stack):
    """Starts a server on a free loopback port."""
    return lambda policy=None, **options: stack.enter_context(Server(policy or taught(), port=0, **options))


class Connection:
    """A client that knows only the protocol."""

    def __init__(self, socket):
        self.socket, self.metadata = socket, wire.decode(socket.recv(30))

    def infer(self, request):
        """The reply, or the text of a refusal."""
        self.socket.send(wire.encode(request))
        answer = self.socket.recv(60)
        return answer if isinstance(answer, str) else wire.decode(answer)


@pytest.fixture
def join(stack):
    def join(server, **options):
        return Connection(stack.enter_context(connect(server.url, proxy=None, close_timeout=0.1, **options)))

    return join
