"""Matches label selectors, in the form in which Kubernetes writes them."""

import re
from collections.abc import Mapping

from msgspec import Struct, field


class Requirement(Struct, gc=False):
    """A Requirement is one of a selector's matchExpressions or matchFields."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Says whether these labels meet the requirement."""
        if self.operator in ("Gt", "Lt"):
            numbers = [labels.get(self.key, ""), *self.values]
            if len(numbers) != 2 or not all(re.fullmatch("-?[0-9]{1,19}", n) for n in numbers):
                return False
            own, bound = map(int, numbers)
            return own > bound if self.operator == "Gt" else own < bound
        positive = self.operator not in ("NotIn", "DoesNotExist")
        by_value = self.operator in ("In", "NotIn")
        return (labels.get(self.key) in self.values if by_value else self.key in labels) == positive


class Selector(Struct, rename="camel", gc=False):
    """A Selector is a label selector, or one term of a node affinity."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Says whether these labels meet every part of the selector."""
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels)
            for requirement in (*self.match_expressions, *self.match_fields)
        )

    def required_labels(self) -> dict[str, tuple[str, ...]]:
        """Returns the labels that every selected pod has, each with the values that it may have."""
        listed = {r.key: r.values for r in self.match_expressions if r.operator == "In"}
        return listed | {key: (value,) for key, value in self.match_labels.items()}
