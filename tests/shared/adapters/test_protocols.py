"""tests/world offers what the real adapters offer. mypy checks those against the same Protocols."""

import inspect
from typing import get_protocol_members

import pytest

from shared.adapters import protocols
from shared.durable import runs
from shared.table.transaction import Table
from tests.world import arm, engine, kube, table, teams

STAND_INS = {
    protocols.Kube: kube.ApiServer,
    protocols.Compute: arm.Arm,
    protocols.Aks: arm.Arm,
    protocols.Channels: teams.Teams,
    protocols.Topic: teams.Topic,
    Table: table.MemoryTable,
    runs.Engine: engine.Engine,
}


def shape(method, like):
    """Names count only where the Protocol lets a caller use them."""
    wanted = inspect.signature(like).parameters.values()
    unnamed = sum(parameter.kind == parameter.POSITIONAL_ONLY for parameter in wanted)
    return [
        (index >= unnamed and p.name, p.kind == p.KEYWORD_ONLY, p.default)
        for index, p in enumerate(inspect.signature(method).parameters.values())
    ]


def test_every_protocol_has_a_stand_in():
    defined = {
        item
        for item in vars(protocols).values()
        if getattr(item, "__module__", "") == protocols.__name__
    }
    assert defined == STAND_INS.keys() - {Table, runs.Engine}


@pytest.mark.parametrize("protocol", STAND_INS, ids=lambda protocol: protocol.__name__)
def test_a_stand_in_takes_the_same_calls(protocol):
    for name in get_protocol_members(protocol):
        wanted = getattr(protocol, name)
        assert shape(getattr(STAND_INS[protocol], name), wanted) == shape(wanted, wanted), name
