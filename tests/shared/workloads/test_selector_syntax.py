"""Selectors are read as kubectl reads them."""

import pytest

from shared.workloads.selector_syntax import parse_selector

LABELS = {"kubernetes.io/os": "linux", "disk": "SSD", "cores": "8", "blank": ""}
MATCHING = [
    "kubernetes.io/os=linux",
    "disk == SSD",
    "disk!=hdd",
    "gpu!=a",
    "disk",
    "!gpu",
    "blank=",
]
MATCHING += ["disk in (hdd, SSD),cores>4", "gpu notin(a,b) , cores < 16", "blank in ()"]


@pytest.mark.parametrize("text", MATCHING)
def test_it_matches(text):
    assert parse_selector(text).matches(LABELS)


@pytest.mark.parametrize("text", ["disk=ssd", "disk=SSD,gpu", "!disk", "disk notin (SSD)", "gpu="])
def test_it_does_not_match(text):
    assert not parse_selector(text).matches(LABELS)


@pytest.mark.parametrize(
    "text", ["", ",", "a=b,", "=b", "a=b=c", "a=*", "a in (b", "a in (b c)", "!a=b", "a>x", "a b"]
)
def test_it_is_refused(text):
    with pytest.raises(ValueError, match=r"is empty|is not KEY=VALUE"):
        parse_selector(text)
