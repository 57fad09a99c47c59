"""Samples, and the targets that they are held against."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Series:
    name: str
    unit: str = "s"
    values: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return median(self.values)

    def __str__(self) -> str:
        spread = f"{min(self.values):.3g} to {max(self.values):.3g}, n={len(self.values)}"
        return f"{self.name}: median {self.median:.3g} {self.unit} ({spread})"


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    target: float
    #: Whether the target is the least allowed, rather than the most.
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target

    def __str__(self) -> str:
        bound = f"{'at least' if self.at_least else 'at most'} {self.target:g}"
        return f"{'met   ' if self.met else 'MISSED'} {self.name}: {self.value:.4g} ({bound})"


#: A text, such as a table, is printed as it is.
type Results = list[Series | Target | str]
