"""Follows each drain whose VM goes regardless, on a thread of this instance.

The drain's run does the work. This makes a pass at half the run's pace, which needs neither the
engine nor an activity slot nor, in the end, the table. The instance that took the notice follows
it, and so does each that watches the nodes.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

from drain import reads, rules
from drain.backstop import passes, records
from drain.intake import merge
from shared.alerts.error_alerts import alert_unreadable_rows, isolated
from shared.caches import Followed
from shared.durable.runs import Engine
from shared.model.errors import TableDown, Unavailable, Unreadable
from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import DRAINS, Drain
from shared.model.models import Node
from shared.model.notices import Notice
from shared.model.reasons import Outcome
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.nodes import drain_pass, rush
from shared.nodes.lookup import find_node
from shared.policy.schema import SECOND, Rules
from shared.services import Services
from shared.storage.pauses import read_pauses

#: In seconds: all that a pass may spend on the table before it goes on without.
TABLE_PATIENCE = 1.0
#: The run gets this much of a start when a drain falls due.
_RUN_FIRST = timedelta(seconds=0.5)
_LONGEST_SLEEP = timedelta(minutes=5)
_SAVE_FOR = timedelta(days=1)
#: The longest that a drain's row waits for the evictions of other nodes.
_STORM_FIRST = timedelta(seconds=drain_pass.STORM_LIMIT)
_MOST_VMS = 2000


def remember(services: Services, machine: MachineId, known: VmEvents) -> None:
    events = services.caches.events
    events.pop(machine, None)
    events[machine] = known
    for oldest in list(events)[:-_MOST_VMS]:
        events.pop(oldest, None)


def stored(services: Services, client: Engine, drain: Drain, event: VmEvent) -> Followed | None:
    """None for a drain that can wait for the table and the engine."""
    if event.type not in rules.FORCED_EVENTS:
        return None
    followed = services.caches.followed.get((drain.machine, event.type))
    if followed is None or followed.ended:
        return _start(services, client, Followed(drain, event))
    if not followed.unstored:
        if rules.deadline(event) < rules.deadline(followed.event):
            followed.drain, followed.event = drain, event
            _wake_in_time(services, client, followed)
        elif followed.drain.id == drain.id:
            followed.event = event
    return followed


def open_drains(services: Services, client: Engine, cluster: ClusterId) -> None:
    """So that they are known here should the table go down before they are due."""
    read_pauses(services)
    tx = services.begin(cluster)
    for drain in tx.all(DRAINS).values():
        if (
            drain.event_type in rules.FORCED_EVENTS
            and (drain.machine, drain.event_type) not in services.caches.followed
        ):
            with isolated(services, cluster, "backstop", drain.node):
                event = reads.known(services, tx, drain, None).event
                if _has_time(services, Followed(drain, event)):
                    stored(services, client, drain, event)


def node_changed(services: Services, client: Engine, cluster: ClusterId, node: Node) -> None:
    """Takes up a drain from its mark, and cordons a Node that has registered again."""
    following = services.caches.followed
    for marked in node.mark.events if node.mark and node.machine else ():
        assert node.machine
        overstay = services.policy.rules(cluster, node.pool).drain.overstay_after
        if (
            node.machine,
            marked.type,
        ) not in following and services.now() < marked.deadline + overstay:
            followed = _unstored(services, cluster, records.notice_of(node, marked), node)
            _save_later(services, client, _start(services, client, followed))
    for followed in list(following.values()):
        if (followed.drain.cluster_id, followed.drain.node) == (cluster, node.name):
            followed.node_uid = node.uid
            if followed.reopened and not node.mark:
                services.background(partial(_pass_and_tell, services, client, followed))


def without_table(
    services: Services,
    client: Engine,
    cluster: ClusterId,
    notice: Notice,
    node: Node | None,
    *,
    in_storm: bool = False,
) -> bool:
    """Takes a notice that could not be stored. True if the node now bears the record of it."""
    assert notice.machine
    known = services.caches.events.get(notice.machine, VmEvents())
    followed = services.caches.followed.get((notice.machine, notice.type))
    if followed is None or followed.ended or _gives_way(services, followed, known, notice):
        with suppress(Unavailable):  # each pass asks again
            node = node or find_node(services.kube(cluster), notice.machine)
        followed = _start(services, client, _unstored(services, cluster, notice, node))
        followed.in_storm = in_storm
    else:
        node = None  # an earlier pass may have changed it
        event = _event_of(services, followed, known, notice)
        if event.key != followed.event.key:
            return False  # another event of the same type, which is for the table to sort out
        followed.event = event
        followed.notices += [] if notice in followed.notices else [notice]
    remember(services, notice.machine, merge.put(known, followed.event))
    _pass(services, client, followed, node)
    return followed.drain.evictions is not None and notice.status == "scheduled"


def _event_of(services: Services, followed: Followed, known: VmEvents, notice: Notice) -> VmEvent:
    within = _rules(services, followed).drain.own_event_within
    return merge.absorb(merge.put(known, followed.event), notice, within, services.now())[1]


def _gives_way(services: Services, followed: Followed, known: VmEvents, notice: Notice) -> bool:
    """To another event of its type, if that needs the passes more. Its own thread goes on."""
    old, new = followed.event, _event_of(services, followed, known, notice)
    done = old.ending or followed.drain.outcome or rules.deadline(old) < services.now()
    return (
        new.key != old.key
        and not new.ending
        and bool(done or rules.deadline(new) < rules.deadline(old))
    )


@contextmanager
def passing(services: Services, client: Engine, followed: Followed | None) -> Iterator[None]:
    """Around a pass with the table. If that fails in it, the pass is made without."""
    if followed is None:
        yield
        return
    followed.passing = True
    try:
        yield
    except (TableDown, Unreadable):
        passes.without_table(services, followed)
    finally:
        followed.passing = False
        _save_later(services, client, followed)
        _wake_in_time(services, client, followed)


def _unstored(
    services: Services, cluster: ClusterId, notice: Notice, node: Node | None
) -> Followed:
    assert notice.machine
    known = services.caches.events.get(notice.machine, VmEvents())
    policy = services.policy.rules(cluster, node.pool if node else None)
    return Followed(
        *records.from_notice(cluster, notice, known, node, policy, services.now()), [notice]
    )


def _start(services: Services, client: Engine, followed: Followed) -> Followed:
    services.caches.followed[followed.drain.machine, followed.event.type] = followed
    services.background(partial(_follow, services, client, followed))
    return followed


def _follow(services: Services, client: Engine, followed: Followed) -> None:
    while _has_time(services, followed):
        pause = _pause(services, followed)
        followed.wakes = wakes = services.now() + pause
        services.sleep(pause.total_seconds())
        if followed.wakes is not wakes:
            return  # another thread has taken over
        followed.wakes = None
        if not followed.ended:
            _pass_and_tell(services, client, followed)
    followed.ended = True
    # It stays known while its mark may still be there, which would start it again.
    services.sleep(_rules(services, followed).drain.idle_check_every.total_seconds())
    key, following = (followed.drain.machine, followed.event.type), services.caches.followed
    if following.get(key) is followed:
        del following[key]


def _wake_in_time(services: Services, client: Engine, followed: Followed) -> None:
    """Replaces a thread that went to sleep before there was a reason to look sooner."""
    wakes = followed.wakes
    if wakes and not followed.ended and services.now() + _pause(services, followed) < wakes:
        followed.wakes = None
        services.background(partial(_follow, services, client, followed))


def _pass(services: Services, client: Engine, followed: Followed, node: Node | None = None) -> None:
    if followed.passing or _can_wait_for_storm(services, followed):
        return
    drain = followed.drain
    with (
        isolated(services, drain.cluster_id, "backstop", drain.node),
        passing(services, client, followed),
    ):
        if followed.unstored:
            passes.without_table(services, followed, node)
        else:
            passes.with_table(services.hurried(TABLE_PATIENCE), client, followed)


def _pass_and_tell(services: Services, client: Engine, followed: Followed) -> None:
    """On a thread that no function will tell for."""
    _pass(services, client, followed)
    alert_unreadable_rows(services)


def _can_wait_for_storm(services: Services, followed: Followed) -> bool:
    """All of its pods have been evicted, and those of other nodes have not."""
    evictions, cluster = followed.drain.evictions, followed.drain.cluster_id
    sent = evictions is not None and all(pod.reason == "terminating" for pod in evictions.left)
    return sent and followed.in_storm and rush.is_storm(services, cluster)


def _save_later(services: Services, client: Engine, followed: Followed) -> None:
    """On a thread of its own, since it waits for the table as long as that takes."""

    def loop() -> None:
        drain, began, pause = followed.drain, services.now(), 1.0
        if followed.in_storm:
            goes_on = partial(rush.is_storm, services, drain.cluster_id)
            rush.wait_while(services, goes_on, _STORM_FIRST, every=0.5)
        while followed.unstored and services.now() - began < _SAVE_FOR:
            with isolated(services, drain.cluster_id, "catch_up", drain.node):
                passes.catch_up(services, client, followed)
            alert_unreadable_rows(services)
            if followed.unstored:
                services.sleep(pause := min(pause * 1.5, 10))
        followed.saving = False

    if followed.unstored and not followed.saving:
        followed.saving = True
        services.background(loop)


def _rules(services: Services, followed: Followed) -> Rules:
    return services.policy.rules(followed.drain.cluster_id, followed.drain.pool)


def _has_time(services: Services, followed: Followed) -> bool:
    """Until its result is due. Without a row, until it can lift its own cordon."""
    drain, event, policy = followed.drain, followed.event, _rules(services, followed)
    end = (
        rules.result_time(event, drain.evictions, policy)
        if drain.evictions
        else rules.deadline(event)
    )
    end += policy.drain.overstay_after if followed.unsaved else 2 * policy.drain.check_every
    over = event.ending and not (followed.unsaved and drain.evictions)
    return not (followed.ended or over or event.ours) and services.now() < end


def _pause(services: Services, followed: Followed) -> timedelta:
    event, policy, now = followed.event, _rules(services, followed), services.now()
    if now < (start := rules.start_time(event, policy)):
        return min(start + _RUN_FIRST - now, _LONGEST_SLEEP)
    # Without its row, no watcher may know to cordon a Node that registers again.
    in_doubt = (followed.unstored or followed.reopened) and now < rules.deadline(event)
    if followed.drain.outcome == Outcome.DRAINED and not in_doubt:
        return policy.drain.idle_check_every
    slower = 1 if followed.unstored else 2
    pace = rules.pace(event, policy, now, slower=slower)
    # A first pass that failed, or whose instance died, is soon made again.
    return min(pace, slower * SECOND) if rules.is_to_begin(followed.drain) else pace
