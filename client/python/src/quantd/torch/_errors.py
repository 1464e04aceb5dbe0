"""The wrapper's own error."""

from quantd._errors import InvalidInputError


class PlacementError(InvalidInputError):
    """A grid of the plan has no place in the module's computation. `layer` is the plan's name for its layer."""

    def __init__(self, layer: str, cause: str) -> None:
        super().__init__(layer, cause)
        self.layer = layer

    def __str__(self) -> str:
        return (
            f"cannot simulate layer {self.layer!r}: {self.args[1]}. "
            f"To leave it in float instead, add {self.layer!r} to the option exclude"
        )
