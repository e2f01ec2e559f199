"""What the search knows of a constraint."""

from abc import ABC, abstractmethod

from beamchat.chat.search.scores import Mask


class Constraint(ABC):
    """One beam's place in a constraint. It never changes, so beams that fork can share it.

    A constraint speaks only of text: end tokens are the search's business.
    """

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether the answer may end here."""

    @abstractmethod
    def allowed(self) -> Mask:
        """The tokens that may come next, in an array that the caller may change."""

    @abstractmethod
    def after(self, token: int) -> "Constraint | None":
        """The place after an allowed token, or None if on a closer look it leads nowhere."""

    @property
    def notices(self) -> tuple[str, ...]:
        """What the user should be told about the constraint itself. Asked at its start."""
        return ()

    def forced(self) -> tuple[int, ...]:
        """The tokens that must come next. The model reads them all in one step."""
        return ()

    @property
    def verbatim(self) -> bool:
        """Whether the next token copies a given text, so that a repeat is not the model's fault."""
        return False

    def wanted(self) -> tuple[int, ...]:
        """Tokens that bring the answer closer to complete: tried, however unlikely they are."""
        return ()

    @property
    def headway(self) -> int:
        """How far wanted tokens have brought the answer."""
        return 0

    def survives_cut(self, text: bytes) -> bool:
        """Whether the answer is complete if a stop string cuts it down to `text`."""
        return False
