"""The error for anything that the user can put right, and pydantic's findings in words for it."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `rfwarden --help` does not wait for pydantic
    from pydantic import ValidationError


class InputError(Exception):
    """Bad input: names the file or option, the cause and the remedy. The command line exits with status 2."""

    def __init__(self, subject: str | PathLike[str], cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.subject = subject
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."


@dataclass(frozen=True)
class Mistake:
    """A value that pydantic refused, in the words that a message needs."""

    place: tuple[str | int, ...]
    """The keys and indices that lead to it."""
    kind: str
    """Pydantic's error type, such as `missing`."""
    value: object
    reason: str
    """Pydantic's sentence, such as `Input should be greater than 0`."""

    @property
    def key(self) -> str:
        """The place as users write it, such as `captures[0].core:frequency`."""
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.place)[1:]

    @property
    def is_unknown_key(self) -> bool:
        return self.kind == "extra_forbidden"

    @property
    def cause(self) -> str:
        """What is wrong with a setting, as the `cause` of an `InputError`."""
        return f"{self.key} is not a setting" if self.is_unknown_key else f"{self.key} cannot be {self.value!r}"


def first_mistake(error: "ValidationError", depth: int | None = None) -> Mistake:
    """Return the first of pydantic's findings. Its place is cut to `depth` keys, as a union's members add their own."""
    first = error.errors()[0]
    return Mistake(first["loc"][:depth], first["type"], first["input"], first["msg"].removeprefix("Value error, "))
