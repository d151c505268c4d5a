"""The exceptions that users are meant to see."""


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the value and the remedy."""


class Stopped(SystemExit):
    """A signal ended a command. The exit status is the shell's for that signal."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(128 + signal)
        self.message = message

    def __str__(self) -> str:
        return self.message
