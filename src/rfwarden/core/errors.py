"""The error for anything that the user can put right, and pydantic's findings in words for it."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, get_args

if TYPE_CHECKING:  # `rfwarden --help` does not wait for pydantic
    from pydantic import BaseModel, ValidationError

_Settings = TypeVar("_Settings", bound="BaseModel")


class InputError(Exception):
    """Bad input: names the file or option, the cause and the remedy. The command line exits with status 2."""

    def __init__(self, subject: str | PathLike[str], cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.subject = subject
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."


def no_torch() -> InputError:
    return InputError("torch", "is not installed, and training needs it", "Install rfwarden's `train` extra")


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


def parse_settings(model: type[_Settings], table: dict[str, Any], source: str | PathLike[str]) -> _Settings:
    """Return a user's settings as a `model`, or raise an `InputError` that names the key and says what is possible.

    A field's `description` says what it takes, and the value of one with `repr=False` is never shown. The
    ValueError of a model's own validator reads "Cause. Remedy".
    """
    from pydantic import ValidationError

    try:
        return model.model_validate(table)
    except ValidationError as error:
        mistake = first_mistake(error)
    # Raised outside the handler, as pydantic's error quotes the values.
    raise InputError(source, *_explained(mistake, model))


def _explained(mistake: Mistake, model: "type[BaseModel]") -> tuple[str, str]:
    """Return the cause and the remedy, from the innermost table that holds the mistake."""
    place, names, outer_keys = list(mistake.place), list[str](), set[str]()
    while place:
        key = str(place.pop(0))
        number = place.pop(0) if place and isinstance(place[0], int) else None
        fields = {each.alias or name: each for name, each in model.model_fields.items()}
        where = f" in {' of '.join(reversed(names))}" if names else ""
        if key not in fields:
            hint = f", or move {key} above that table's heading" if key in outer_keys else ""
            return f"{key}{where} is not a setting", f"Use one of {', '.join(fields)}{hint}"
        field = fields[key]
        inner = [each for each in (field.annotation, *get_args(field.annotation)) if hasattr(each, "model_fields")]
        is_table = isinstance(mistake.value, dict) and mistake.kind == "value_error"
        if not (inner and (place or is_table)):
            shown = repr(mistake.value) if isinstance(mistake.value, str) else mistake.value
            fault = "is missing" if mistake.kind == "missing" else f"cannot be {shown}" if field.repr else "is wrong"
            return f"{key}{where} {fault}", f"Give {field.description}"
        model, outer_keys = inner[0], outer_keys | fields.keys()  # type: ignore[assignment]
        names.append(f"{key} {number + 1}" if isinstance(number, int) else key)
    cause, _, remedy = mistake.reason.rpartition(". ")
    return cause, remedy
