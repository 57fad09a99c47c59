"""A Node as the API server stores it, and what other people do to it."""

from copy import replace
from datetime import timedelta

import msgspec

from shared.adapters.kube.manifests import FIELD_MANAGER, NodeManifest, decode
from shared.model.kube_objects import CORDON_TAINT, MARK, Condition, NodeEvent, Taint


class NodeObject:
    def __init__(self, server, name, labels, provider_id, created):
        self._server, self._clock = server, server.clock
        self.name, self.uid, self.created = name, server.new_uid(), created.replace(microsecond=0)
        self.provider_id = provider_id
        self.labels, self.annotations = dict(labels), {}
        self.taints, self.conditions = [], {}
        #: The field manager that set spec.unschedulable, if it is set.
        self.cordoned_by = None
        #: The times at which anybody but the app has cordoned it.
        self.cordons = []
        self.boot_id = ""
        self.deleting = False
        #: The disks that are attached to it.
        self.volumes = set()
        self.has_lease = True
        #: None while its kubelet renews the Lease.
        self.lease_stopped = None
        #: How far its machine's clock is ahead, which shows in all that its kubelet writes.
        self.clock_error = timedelta()
        #: The times at which it left Ready.
        self.drops = []
        self.touch()

    def __repr__(self):
        return self.name

    @property
    def ready(self):
        return self.status("Ready") == "True"

    @property
    def cordoned(self):
        return self.cordoned_by is not None

    @property
    def bears_our_mark(self):
        ours = (MARK, "nodemend/out-of-service")
        return any(key in self.annotations for key in ours) or any(
            t.value == FIELD_MANAGER for t in self.taints
        )

    @property
    def bears_our_traces(self):
        return self.bears_our_mark or self.cordoned_by == FIELD_MANAGER

    def status(self, condition):
        return self.conditions[condition].status if condition in self.conditions else None

    def has_taint(self, key):
        return any(taint.key == key for taint in self.taints)

    def touch(self):
        """Gives it a new resourceVersion, as every write does."""
        self.version, self._model = self._server.new_version(), None
        self._server.on_change()

    def edit(self, **fields):
        vars(self).update(fields)
        if not self.cordoned:  # as the node lifecycle controller does
            self.taints = [t for t in self.taints if t.key != CORDON_TAINT]
        elif not self.has_taint(CORDON_TAINT):
            added = f"{self._clock.now:%Y-%m-%dT%H:%M:%SZ}"
            self.taints = [*self.taints, Taint(CORDON_TAINT, "NoSchedule", time_added=added)]
        self.touch()
        self._server.on_node_edit(self)

    def set_condition(self, name, status, message="", *, since=None):
        old, now = self.conditions.get(name), self._clock.now.replace(microsecond=0)
        if old and (old.status, old.message) == (status, message):
            return
        if name == "Ready" and self.ready and status != "True":
            self.drops.append(now)
        own = now if status == "Unknown" else now + self.clock_error
        since = old.last_transition_time if old and old.status == status else since or own
        # Unknown is the control plane's word, and is no heartbeat.
        beat = old.last_heartbeat_time if old and status == "Unknown" else own
        self.conditions[name] = Condition(name, status, "", message, beat, since)
        self.touch()
        if name == "Ready":
            self._server.on_node_edit(self)
        if message:
            self._server.on_news()

    def cordon(self, by="kubectl"):
        """Like kubectl, it writes nothing to a node that is cordoned already."""
        if not self.cordoned:
            self._clock.note(self.name, f"{by} cordons it")
            self.cordons.append(self._clock.now)
            self.edit(cordoned_by=by)
            self._server.on_news()

    def uncordon(self, by="kubectl"):
        if self.cordoned:
            self._clock.note(self.name, f"{by} uncordons it")
            self.edit(cordoned_by=None)
            self._server.on_news()

    def taint(self, key, value=""):
        self._clock.note(self.name, f"gets the taint {key}")
        others = [taint for taint in self.taints if taint.key != key]
        self.edit(taints=[*others, Taint(key, "NoSchedule", value)])
        self._server.on_news()

    def untaint(self, key):
        self.edit(taints=[taint for taint in self.taints if taint.key != key])
        self._server.on_news()

    def label(self, key, value="true"):
        """None removes it."""
        self._set(self.labels, key, value)

    def annotate(self, key, value="true"):
        self._set(self.annotations, key, value)

    def aks_reports(self, reason):
        self._clock.note(self.name, f"AKS reports {reason}")
        self.post_event("aks-auto-repair", reason)

    def post_event(self, source, reason, message=""):
        event = NodeEvent(node=self.name, reason=reason, message=message, time=self._clock.now)
        self._server.posted.append((source, event))

    def begin_deleting(self):
        """Gives it a deletionTimestamp. A finalizer keeps it there."""
        self._clock.note(self.name, "its Node is being deleted")
        self.edit(deleting=True)
        self._server.on_news()

    def delete(self):
        if self._server.objects.get(self.name) is self:
            self._clock.note(self.name, "its Node is deleted")
            del self._server.objects[self.name]
            self._server.deleted.append((self.name, self._server.new_version()))
            self._server.on_change()

    def model(self, *, lease=False):
        """What the app makes of it, through its own reading of the JSON."""
        if self._model is None:
            manifest = msgspec.json.encode(self._manifest())
            self._model = decode(manifest, NodeManifest).model()
        if not (lease and self.has_lease):
            return self._model
        renewed = (self.lease_stopped or self._clock.now) + self.clock_error
        return replace(self._model, lease_renewed=renewed)

    def _set(self, mapping, key, value):
        self._clock.note(self.name, f"{key} is set to {value}")
        mapping[key] = value
        if value is None:
            del mapping[key]
        self.touch()

    def _manifest(self):
        managed = {"manager": self.cordoned_by, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
        return {
            "metadata": {
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": str(self.version),
                "creationTimestamp": self.created,
                "deletionTimestamp": self._clock.now if self.deleting else None,
                "labels": self.labels,
                "annotations": self.annotations,
                "managedFields": [managed] if self.cordoned else [],
            },
            "spec": {
                "providerID": self.provider_id,
                "unschedulable": self.cordoned,
                "taints": self.taints,
            },
            "status": {
                "conditions": list(self.conditions.values()),
                "volumesAttached": [{"name": name} for name in sorted(self.volumes)],
                "nodeInfo": {"bootID": self.boot_id},
            },
        }
