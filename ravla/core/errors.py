"""Every error that ravla raises on purpose. A message gives what was found, what was expected and the fix."""


class RavlaError(Exception):
    """The base of all ravla errors."""


class ConfigError(RavlaError):
    """An option, preset or setting is wrong."""


class DataError(RavlaError):
    """A data set or an episode cannot be used."""


class RobotError(RavlaError):
    """Data, a buffer or a checkpoint does not fit the robot it is used with."""


class StoreError(RavlaError):
    """A buffer is missing, damaged or cannot be written."""


class EmptyBufferError(StoreError):
    """There is no demonstration to retrieve."""


class CheckpointError(RavlaError):
    """A checkpoint or a backbone cannot be loaded."""


class ObservationError(RavlaError):
    """A live image or state cannot be used."""


class InstructionError(RavlaError):
    """An instruction names no task in the buffer."""


class SimulatorError(RavlaError):
    """An environment cannot be made or does not behave as required."""


class MessageError(RavlaError):
    """A message does not follow the protocol."""


class ServerError(RavlaError):
    """A server cannot start, cannot be reached, or refused a request."""


class HaltError(RavlaError):
    """The executor has no action that is safe to run, and will give no more."""


class NoPathError(RavlaError):
    """No path to the target was found that is clear of the cloud. The arm should stay where it is."""
