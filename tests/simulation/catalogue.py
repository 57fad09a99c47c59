"""The shapes of workload that a seed deploys on the machines that it will disrupt."""

from tests.world.clock import span
from tests.world.controllers import FOR_EVER

#: These let one of several pods go, and the strict ones never let any.
_BUDGETS = (
    {},
    {"min_available": 1},
    {"min_available": "50%"},
    {"max_unavailable": 1},
    {"max_unavailable": "30%"},
    {"max_unavailable": 1, "always_allow": True},
)
_STRICT_BUDGETS = ({"min_available": "100%"}, {"max_unavailable": 0})
_PACES = ({}, {}, {}, {"starts_in": "1s"}, {"starts_in": "100s"}, {"grace": 90, "stops_in": 80})
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

#: Each shape has the method of `Controllers` that makes it, and its options. It also draws a
#: budget, a pace and how its replicas are spread, as far as its kind has them.
SHAPES = {
    "plain": ("deployment", {}),
    "sidecar": ("deployment", {"scratch": ("istio-envoy", "istio-data")}),
    "emptyDir data": ("deployment", {"empty_dir": True}),
    "do-not-disrupt": ("deployment", {"protected_by": _DO_NOT_DISRUPT}),
    "critical": ("deployment", {"critical": True}),
    "full quota": ("deployment", {}),
    "two budgets": ("deployment", {"min_available": 1}),
    "anti-affinity": ("deployment", {"apart": True}),
    "pinned": ("deployment", {"pinned": True}),
    "minReadySeconds": ("deployment", {"spec": {"min_ready": span(25)}}),
    "Recreate": ("deployment", {"strategy": "its strategy is Recreate"}),
    "never twice": ("deployment", {"never_twice": True}),
    "own disk": ("deployment", {"disk": "once"}),
    "shared disk": ("deployment", {"disk": "many"}),
    "tolerates unreachable": ("deployment", {"chosen_toleration": FOR_EVER}),
    "Rollout": ("deployment", {"kind": "Rollout"}),
    "blue-green Rollout": ("deployment", {"kind": "Rollout", "spec": {"routes_by_hash": True}}),
    "StatefulSet": ("stateful_set", {}),
    "StatefulSet with emptyDir data": ("stateful_set", {"disk": None, "empty_dir": True}),
    "StatefulSet that tolerates unreachable": ("stateful_set", {"chosen_toleration": FOR_EVER}),
    "local volume": ("stateful_set", {"disk": "local"}),
    "bare pod": ("bare_pod", {}),
    "Job": ("job", {"works_for": "5m"}),
    "Job that waits for its old pod": ("job", {"waits_for_old_pod": True}),
    "CloudNativePG": ("cloudnative_pg", {}),
    "Strimzi": ("strimzi", {"every": "30s"}),
    "Strimzi in legacy mode": ("strimzi", {"every": "30s", "legacy": True}),
    "unknown operator": ("unknown_operator", {}),
    "unknown operator with a webhook": ("unknown_operator", {"webhook": True}),
}

_ONE_POD = ("bare_pod", "job")
_OWN_BUDGETS = ("cloudnative_pg", "strimzi")


def deploy(shop, dice, shape, machine, **fixed):
    """Deploys a shape with at least one pod on the machine. `fixed` options are not drawn."""
    method, options = SHAPES[shape]
    on = _placed(dice, method, options, machine)
    budget = dice.choice(_STRICT_BUDGETS if dice.random() < 0.07 else _BUDGETS)
    alone = method in _ONE_POD or len(on) == 1
    if method in _OWN_BUDGETS or "min_available" in options or (alone and dice.random() < 0.5):
        budget = {}
    options = {"on": on, **dice.choice(_PACES), **budget, **options, **fixed}
    if shape == "full quota":
        options["quota"] = len(on)
    name = f"{shape.lower().replace(' ', '-')}{len(shop.workloads)}"
    workload = getattr(shop, method)(name, **options)
    if shape == "two budgets":
        workload.add_budget(f"{name}-too", max_unavailable=1)
    return workload


def _placed(dice, method, options, machine):
    """Gives the machine of each replica."""
    if method in _ONE_POD:
        return machine
    if options.get("pinned") or options.get("disk") == "once":
        return [machine] * (dice.choice((1, 2)) if options.get("pinned") else 1)
    one, two = dice.sample([each for each in machine.world.pools["apps"] if each is not machine], 2)
    spread = [[machine, one, two], [one, machine, two]]
    packed = [] if options.get("apart") else [[machine, machine, one]]
    few = [] if method == "strimzi" else [[machine], [machine], [machine, one]]
    return dice.choice([*spread, *packed, *few])
