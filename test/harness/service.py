"""What all throwaway servers have in common."""

from abc import ABC, abstractmethod
from typing import TypeVar

_Self = TypeVar("_Self", bound="Service")


class Service(ABC):
    """`with` starts it and destroys it, also when the start fails."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def destroy(self) -> None: ...

    def __enter__(self: _Self) -> _Self:
        try:
            self.start()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self.destroy()
