"""What a check gives."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    check: str
    message: str
    advice: str | None = None
    commands: tuple[str, ...] = ()  # for a shell, so names in them are quoted
    device: str | None = None
    port: int | None = None

    def at(self, device: str, port: int | None = None) -> "Finding":
        place = device if port is None else f"{device} port {port}"
        return self._replace(message=f"{place}: {self.message}", device=device, port=port)
