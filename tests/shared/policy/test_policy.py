from datetime import time, timedelta
from pathlib import Path

import pytest

from shared.policy.loader import PolicyError, defaults, load_policy, read_layers
from shared.policy.schema import App, Rules
from shared.policy.units import ncrontab
from shared.settings import Settings
from tests.builders import CLUSTER_ID

SHIPPED = Path(__file__).parents[3] / "policy.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "policy.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_policy(path, **options)

    return load


def keys(document, prefix=""):
    for key, value in document.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from keys(value, f"{prefix}{key}.")


def test_the_shipped_file_spells_out_every_default():
    assert load_policy(SHIPPED) == load_policy()
    assert set(keys(read_layers(SHIPPED))) == set(keys(defaults(Rules) | {"app": defaults(App)}))


@pytest.mark.parametrize("content", ["", "# nothing\n", "health:\n  # checks: 3\npools:\n"])
def test_an_empty_policy_only_observes(load, content):
    assert load(content) == load_policy()
    assert load(content).rules().mode == "observe"


def test_overrides_go_cluster_then_pool_then_the_clusters_own_pool(load):
    policy = load("""
        repair: {attempts: 1}
        pools: {db: {repair: {attempts: 3, ready_for: 2m}}}
        clusters:
          AKS-Shop:
            mode: enforce
            repair: {attempts: 2}
            pools: {db: {repair: {ready_for: 3m}}, gpu: {mode: observe}}
    """)

    def seen(cluster, pool):
        rules = policy.rules(cluster, pool)
        return rules.mode, rules.repair.attempts, rules.repair.ready_for.seconds // 60

    assert seen("other", "apps") == ("observe", 1, 1)
    assert seen("other", "db") == ("observe", 3, 2)
    assert seen(CLUSTER_ID, "apps") == ("enforce", 2, 1)
    assert seen(CLUSTER_ID, "db") == ("enforce", 3, 3)
    assert seen(CLUSTER_ID, "gpu") == ("observe", 2, 1)


def test_a_clusters_id_is_chosen_before_its_name(load):
    policy = load(f"clusters:\n  aks-shop: {{mode: enforce}}\n  {CLUSTER_ID}: {{mode: observe}}")
    assert (policy.rules(CLUSTER_ID).mode, policy.rules("aks-shop").mode) == ("observe", "enforce")


FLEET = [
    "gpu-a100: {repair: {attempts: 4}}",
    "gpu-a*: {repair: {attempts: 5, ready_for: 5m}}",
    "GPU*: {repair: {attempts: 6, ready_for: 6m}, guards: {approval: {steps: [reimage]}}}",
    "'*spot': {mode: observe}",
]


@pytest.mark.parametrize("pools", [FLEET, FLEET[::-1]])
def test_every_pattern_that_matches_applies_and_the_closest_wins(load, pools):
    policy = load(f"clusters: {{aks-sh*: {{mode: enforce}}}}\npools: {{{', '.join(pools)}}}")

    def seen(pool, cluster=CLUSTER_ID):
        rules = policy.rules(cluster, pool)
        ready_for, steps = rules.repair.ready_for.seconds // 60, rules.guards.approval.steps
        return rules.mode, rules.repair.attempts, ready_for, steps

    assert seen("gpu-a100") == ("enforce", 4, 5, ("reimage",))
    assert seen("gpu-a10") == ("enforce", 5, 5, ("reimage",))
    assert seen("gpuspot") == ("observe", 6, 6, ("reimage",))
    assert seen("gpu", "aks-blog") == ("observe", 6, 6, ("reimage",))
    assert seen("mygpu") == ("enforce", 3, 1, ())
    assert set(policy.unmatched({CLUSTER_ID: ["gpu-a10"]})) == {"pools.gpu-a100", "pools.*spot"}


def test_a_pattern_is_not_matched_against_the_rest_of_an_arm_id(load):
    policy = load("clusters: {'*subscriptions*': {mode: enforce}}")
    assert policy.rules(CLUSTER_ID).mode == "observe"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("pools: {db2: {}, db*: {repair: {attempts: 0}}}", r"pools\.db\*\.repair\.attempts"),
        ("pools:\n  *spot: {}", "needs quotes"),
        ("pools:\n  *: {}", "needs quotes"),
        ("pools: {'gpu[12]': {}}", "a pattern such as gpu"),
        ("guards: {freezes: [{start: 2027-02-30, end: 2027-03-01, time_zone: UTC}]}", "a date"),
        ("guards: {freezes: [{start: 01/02/2027, end: 2027-03-01, time_zone: UTC}]}", "a date"),
        (
            "guards: {freezes: [{start: 2027-12-20, end: 2027-01-04, time_zone: UTC}]}",
            "come after",
        ),
        ("guards: {freezes: [{start: 2027-01-04, end: 2027-01-04}]}", "time_zone: this key"),
    ],
)
def test_a_bad_pattern_or_freeze_is_refused_where_it_was_written(load, text, problem):
    with pytest.raises(PolicyError, match=problem):
        load(text)


def test_overrides_that_match_nothing_are_found(load):
    policy = load(f"""
        pools: {{Apps: {{}}, aps: {{}}}}
        clusters:
          aks-shpo: {{}}
          {CLUSTER_ID}: {{pools: {{spot: {{}}, gpu: {{}}}}}}
    """)
    own = f"clusters.{str(CLUSTER_ID).lower()}.pools.gpu"
    unmatched = policy.unmatched({CLUSTER_ID: ["apps", "spot"]})
    assert unmatched == ["pools.aps", "clusters.aks-shpo", own]


def test_the_mode_setting_replaces_only_the_top_level(load):
    policy = load("mode: observe\npools: {db: {mode: observe}}", mode="enforce")
    assert (policy.rules().mode, policy.rules(None, "db").mode) == ("enforce", "observe")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = "# Zürich\r\nmode: enforce\r\nhealth:\r\n  repair_after: 7m\r\n"
    rules = load(text.encode(encoding)).rules()
    assert (rules.mode, rules.health.repair_after) == ("enforce", timedelta(minutes=7))


def test_what_yaml_would_misread_is_taken_as_typed(load):
    policy = load("""
        guards: {windows: [{start: 22:00, end: 6:30, time_zone: UTC}], max_in_flight: 010}
        health: {conditions: {Link: {status: False}}}
        pools: {no: {mode: enforce}}
    """)
    rules = policy.rules(None, "no")
    assert (rules.guards.windows[0].start, rules.guards.windows[0].end) == (time(22), time(6, 30))
    assert (rules.mode, int(rules.guards.max_in_flight)) == ("enforce", 10)
    assert rules.health.conditions["Link"].status == "False"


BOMB = "a: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
REFUSED = [
    ("helth: {}", "helth: unknown key (did you mean health?); allowed: mode, health"),
    ("repair: {tries: 3}", "repair.tries: unknown key; allowed: ladder, attempts"),
    ("pools: {db: {app: {}}}", "pools.db.app: unknown key"),
    ("clusters: {a: {pools: {b: {mode: dry}}}}", "clusters.a.pools.b.mode: 'dry' is refused"),
    ("mode: dry", "allowed: 'observe' or 'enforce'"),
    ("health: {repair_after: 5}", "health.repair_after: '5' is refused; a duration needs a unit"),
    ("health: {repair_after: 5mm}", "a duration needs a unit"),
    ("health: {repair_after: -5m}", "a duration needs a unit"),
    ("health: {repair_after: }", "health.repair_after: an empty value is refused"),
    ("health: {checks: 1}", "health.checks: '1' is refused; allowed: greater than or equal to 2"),
    ("health: {conditions: {Ready: {}}}", "Ready has rules of its own"),
    ("health: {conditions: {KernelDeadLock: {}}}", "differs from KernelDeadlock only by case"),
    ("repair: {attempts: true}", "repair.attempts"),
    ("repair: {ready_for: 0s}", "must be longer than 0s"),
    ("repair: {ladder: []}", "repair.ladder: [] is refused; allowed: a list of one or more"),
    ("mode: observe\n---\nmode: enforce", "line 2: a second document begins"),
    ("health:\n\tchecks: 3", "line 2: a tab"),
    ("health: {repair_after: 99999999d}", "at most 3650d"),
    ("pools: {db: {health: {window: 30s}}}", "pools.db.health.window: no fault could ever be"),
    ("repair: {ladder: restart}", "expected a list"),
    ("repair: {ladder: [reboot]}", "repair.ladder[0]: 'reboot' is refused; allowed: 'restart'"),
    ("repair: {ladder: [restart, restart]}", "each step may appear once"),
    ("guards: {max_unhealthy: 0.2}", "a percentage from 0% to 100%, or a number of nodes"),
    ("guards: {max_unhealthy: 120%}", "a percentage from 0% to 100%"),
    ("guards: {windows: [{start: 1:00, end: 2:00}]}", "windows[0].time_zone: this key is required"),
    ("guards: {windows: [{start: 1:00, end: 2:00, time_zone: Mars}]}", "an IANA time zone"),
    ("app: {scan_every: 45s}", "seconds that divide a minute"),
    ("pools: {db: {}, DB: {}}", "appears twice"),
    ("mode: observe\nmode: enforce", "line 2: mode appears twice"),
    ("health:\n\tchecks: 2", "line 2"),
    ("# a\xa0comment\nmode:\xa0enforce", "line 2: a no-break space"),
    ("mode: observe\r\nhealth:\r\n\xa0\xa0checks: 3".encode("utf-16"), "line 3: a no-break space"),
    ("- mode", "expected lines of `key: value`"),
    ("health: {conditions: {X: {action: repair, first_step: replace}}}", "a step of repair.ladder"),
    ("# Zürich".encode("latin-1"), "not UTF-8 or UTF-16"),
    ("#" * 300_000, "at most 256 KiB"),
    ("a: " + "[" * 5000 + "]" * 5000, "nests at most 20 levels"),
    ("mode: !!bool x", "line 1: 'x' is not a valid !!bool"),
    ("mode: !!int ''", "line 1: '' is not a valid !!int"),
    ("mode: !!float x", "line 1: 'x' is not a valid !!float"),
    ("\n!!timestamp x: 1", "line 2: 'x' is not a valid !!timestamp"),
    ("mode: !!timestamp 2026-13-45", "is not a valid !!timestamp"),
    ("mode: !!binary a", "line 1: 'a' is not a valid !!binary"),
    ("health: !!map x", "line 1: 'x' is not a valid !!map"),
    ("health: !!set [a]", "line 1: a sequence is not a valid !!set"),
    ("mode: !!bool [a]", "line 1: a sequence is not a valid !!bool"),
    ("mode: !!int 0x" + "f" * 5000, "is not a valid !!int"),
    ("? !!merge [a]\n: 1", "line 1: a key must be text"),
    (BOMB, "at most 50000 values"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[text[:40] for _, text in REFUSED])
def test_a_bad_policy_is_refused_with_its_cause(load, content, message):
    with pytest.raises(PolicyError) as refusal:
        load(content)
    assert message in str(refusal.value)
    assert "policy.yaml: " in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"none\.yaml: No such file"):
        load_policy(tmp_path / "none.yaml")


def test_timers_follow_the_policy():
    app = load_policy().app
    assert (ncrontab(app.scan_every), ncrontab(app.inventory_every)) == (
        "*/30 * * * * *",
        "0 */5 * * * *",
    )


def test_settings_take_each_cluster_once_and_hide_the_webhooks(monkeypatch):
    monkeypatch.setenv("NODEMEND_CLUSTERS", f" {CLUSTER_ID},\n{str(CLUSTER_ID).lower()}/ ,")
    monkeypatch.setenv("NODEMEND_TEAMS__ONCALL", "https://teams.example/?sig=secret")
    settings = Settings()
    assert (settings.clusters, list(settings.teams)) == ((CLUSTER_ID,), ["oncall"])
    assert "sig=secret" not in repr(settings)


def test_a_cluster_given_by_name_alone_is_refused(monkeypatch):
    monkeypatch.setenv("NODEMEND_CLUSTERS", "aks-shop")
    with pytest.raises(ValueError, match="'aks-shop' is not a cluster's ARM id"):
        Settings()
