"""Holds what the person has said about which deployment they mean."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeploymentHints:
    """Holds the options that narrow the search for a deployment."""

    #: Holds a subscription's name or its id.
    subscription: str | None = None
    group: str | None = None
    #: Picks between several deployments, so that a card's command works as it is pasted.
    cluster: str | None = None

    @property
    def named(self) -> bool:
        """Says whether a subscription or a group was given, which overrides the azd environment."""
        return self.subscription is not None or self.group is not None
