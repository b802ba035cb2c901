"""What every source of data offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from partialpool.data.request import Loaded, Request
from partialpool.data.selection import Selection


class Source(ABC):
    library = "pandas"  # whose frames the results are

    @abstractmethod
    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        """Its columns. In a file with titles, the `wanted` ones show which row is the header."""

    @abstractmethod
    def load(self, requests: Sequence[Request]) -> Loaded: ...

    def in_engine(self, requests: Sequence[Request]) -> Selection | None:
        """The columns inside a query engine, if they are better summed there than loaded."""
        return None

    def paths(self) -> tuple[str, ...]:
        """Its files, which no write may replace."""
        return ()

    def release(self) -> None:  # noqa: B027
        """Hands back the memory that an engine of its own has freed, but kept."""
