"""The package's errors, and which status of the server becomes which."""

import grpc


class QuantdError(Exception):
    """The base of the package's errors."""

    code: grpc.StatusCode | None = None
    """The status, if the error came from a call."""
    reason: str = ""
    """Tells apart the causes of one status, such as "MEMORY_LIMIT". Often empty."""


class InvalidInputError(QuantdError, ValueError):
    """A fault in the model, the samples, the plan or the options."""


class ExportError(QuantdError):
    """A PyTorch or TensorFlow model could not be turned into ONNX."""


class AuthenticationError(QuantdError):
    """The server wants a token, or does not know this one."""


class NotFoundError(QuantdError):
    """The server has no such job, or no longer has its files."""


class ConflictError(QuantdError):
    """The call does not suit the server's state, as when a request id was used for other contents."""


class LimitError(QuantdError):
    """The work is past a limit of the server: memory, time, disk or queue."""


class UnavailableError(QuantdError):
    """The server could not be reached or started."""


class CancelledError(QuantdError):
    """The job was cancelled."""


class ServerError(QuantdError):
    """The server failed."""


_ERROR_TYPES: dict[grpc.StatusCode, type[QuantdError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidInputError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: AuthenticationError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.ALREADY_EXISTS: ConflictError,
    grpc.StatusCode.FAILED_PRECONDITION: ConflictError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.DEADLINE_EXCEEDED: LimitError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.CANCELLED: CancelledError,
}


def status_error(code: grpc.StatusCode, message: str, reason: str = "") -> QuantdError:
    error = _ERROR_TYPES.get(code, ServerError)(message)
    error.code, error.reason = code, reason
    return error
