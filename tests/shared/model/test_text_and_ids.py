import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import incident_id
from shared.model.text import plain, redact
from tests.builders import CLUSTER_ID, NOW, provider_id

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def test_a_machine_is_the_same_in_any_case():
    assert MachineId.parse(provider_id(7).upper()) == MachineId.parse(provider_id("07"))


@pytest.mark.parametrize("tail", ["..", "1/../2", "1?x=1", "1/extensions/x", "1\n", "", "%2e"])
def test_a_provider_id_cannot_steer_an_arm_url(tail):
    assert MachineId.parse(provider_id(tail)) is None


def test_the_usual_name_counts_in_base_36():
    assert MachineId.parse(provider_id(46)).usual_name == "aks-apps-31415926-vmss00001a"


@seeded
@given(st.text(max_size=300))
def test_any_node_name_makes_an_instance_id_that_the_scheduler_takes(name):
    longest = ClusterId.parse(str(CLUSTER_ID) + "p" * 55)
    assert re.fullmatch(
        r"repair-[a-z0-9.-]{1,93}", incident_id("repair", longest, name, NOW) + "-r99"
    )


@seeded
@given(st.text())
def test_any_text_becomes_one_short_printable_line(text):
    line = plain(text, 40)
    assert line.isprintable()
    assert len(line) <= 40


@pytest.mark.parametrize(
    "line",
    [
        "GET https://store.blob.example/logs/a.log?sv=2024&sig=hunter2 failed",
        "Authorization: Bearer hunter2",
        "AccountName=a;AccountKey=hunter2;Suffix=b",
        "kubelet --token=hunter2",
        'TLS_BOOTSTRAP_TOKEN="hunter2"',
        "client_secret: hunter2",
        '{"aadClientSecret": "hunter2"}',
        "got eyJhbGciOiJSUzI1NiJ9.hunter2hunter2.sig",
    ],
)
def test_credentials_are_removed(line):
    assert "hunter2" not in redact(line)
