"""What the operator has said about which deployment they mean."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeploymentHints:
    #: A name or an id.
    subscription: str | None = None
    group: str | None = None
    #: Settles between several deployments, so that a card's command works as it is pasted.
    cluster: str | None = None

    @property
    def named(self) -> bool:
        return self.subscription is not None or self.group is not None
