"""Scheduled events that a node's condition hides.

VMEventScheduled shows one event, the first by its date sorted as text, so a later Freeze can stand
in front of a Redeploy. The problem detector still posts an Event for each.
"""

from drain.intake.receive import receive
from shared.alerts.error_alerts import isolated
from shared.durable.runs import Engine
from shared.model.ids import ClusterId
from shared.model.notices import hidden_notice
from shared.services import Services

_TYPES = ("Redeploy", "Terminate")


def read_hidden(services: Services, client: Engine, cluster: ClusterId) -> None:
    """It costs no call while no node shows a Freeze or a Reboot."""
    shown = {
        name: notice
        for (its_cluster, name), handed_on in list(services.caches.notices.items())
        for notice in handed_on.notices
        if its_cluster == cluster and notice.type in ("Freeze", "Reboot")
    }
    for event_type in _TYPES if shown else ():
        latest = {e.node: e for e in services.kube(cluster).events(reason=f"{event_type}Scheduled")}
        for name in sorted(latest.keys() & shown.keys()):
            if notice := hidden_notice(shown[name], event_type, latest[name], services.now()):
                with isolated(services, cluster, "notice", name):
                    receive(services, client, cluster, notice)
