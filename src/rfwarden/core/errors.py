"""The error for anything that the user can put right."""

from os import PathLike


class InputError(Exception):
    """Bad input: names the file or option, the cause and the remedy. The command line exits with status 2."""

    def __init__(self, subject: str | PathLike[str], cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.subject = subject
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."
