"""What the search knows of a constraint."""

from abc import ABC, abstractmethod

from beamchat.chat.search.scores import Mask


class Constraint(ABC):
    """One beam's place in a constraint. It never changes, so beams that fork can share it.

    A constraint speaks only of text: end tokens are the search's business.
    """

    complete: bool  # whether the answer may end here
    verbatim = False  # whether the next token copies a text, so a repeat is not the model's fault
    headway = 0  # how far wanted tokens have brought the answer
    notices: tuple[str, ...] = ()  # for the user, about the constraint itself; asked at its start

    @abstractmethod
    def allowed(self) -> Mask:
        """The tokens that may come next, in an array that the caller may change."""

    @abstractmethod
    def after(self, token: int) -> "Constraint | None":
        """The place after an allowed token, or None if on a closer look it leads nowhere."""

    def forced(self) -> tuple[int, ...]:
        """The tokens that must come next. The model reads them all in one step."""
        return ()

    def wanted(self) -> tuple[int, ...]:
        """Tokens that bring the answer closer to complete: tried, however unlikely they are."""
        return ()

    def survives_cut(self, text: bytes) -> bool:
        """Whether the answer is complete if a stop string cuts it down to `text`."""
        return False
