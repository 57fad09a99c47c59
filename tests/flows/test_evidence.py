"""What a repair would destroy the traces of is saved first, without secrets and without delay."""

import pytest

from shared.model.repair_rows import EVIDENCE
from tests.flows.director import PROMPT, flow
from tests.flows.scene import said

pytestmark = flow(rules=PROMPT)


def evidence_of(scene, repair):
    return list(scene.services.begin(scene.stage.cluster).all(EVIDENCE, repair.id).values())


def test_evidence_is_saved_before_the_first_step_and_the_reimage_and_the_card_quotes_it(scene):
    node = scene.node()
    env = [{"name": "DB_LOGIN", "value": "correct-horse-battery"}]
    (pod,) = scene.workloads.pods(node, containers=[{"name": "c", "image": "app", "env": env}])
    scene.box.set_serial_log(node)
    scene.box.break_node(node, kind="hung", fixed_by="reimage")

    repair = scene.repair(node)

    saved = evidence_of(scene, repair)
    assert [evidence.before for evidence in saved] == ["restart", "reimage"]
    for evidence, attempt in zip(saved, repair.tried, strict=True):
        assert evidence.time < attempt.at
        assert evidence.missing == {}
        assert any(pod in line for line in evidence.sections["pods"])
        assert any("Ready=Unknown" in line for line in evidence.sections["conditions"])
        assert "VM agent: not ready" in evidence.sections["instance_view"]
        assert "out_of_memory" in evidence.sections["serial_log"][-1]
    card = scene.card(f"Node recovered: {node}", "Kernel panic - not syncing")
    for secret in ("correct-horse-battery", "sig=", "/bootdiagnostics/"):
        assert secret not in f"{saved} {repair} {card} {scene.kube.events(node)}"


@pytest.mark.parametrize(
    ("kind", "clue"),
    [("hung", "SystemOOM"), ("not-ready", "no space left on device"), ("network", None)],
)
def test_without_a_serial_log_the_cause_is_what_the_node_told_kubernetes(scene, kind, clue):
    node = scene.node()
    scene.box.break_node(node, kind=kind)

    repair = scene.repair(node, lambda repair: repair.tried)

    (evidence,) = evidence_of(scene, repair)
    assert "AKS leaves boot diagnostics off" in evidence.missing["serial_log"]
    assert "Missing" not in said(repair, "EvidenceSaved")
    assert clue in repair.clue if clue else repair.clue == ""


@flow(rules={"repair": {"evidence_timeout": "2s"}})
def test_a_serial_log_that_never_comes_does_not_hold_up_the_repair(scene):
    node = scene.node()
    scene.box.fail_arm("boot_diagnostics", node, delay=600)
    scene.box.break_node(node)

    repair = scene.repair(node)

    assert repair.outcome == "recovered"
    (evidence,) = evidence_of(scene, repair)
    assert "repair.evidence_timeout" in evidence.missing["serial_log"]
