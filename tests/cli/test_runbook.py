import re
from pathlib import Path

from repair.scan.hold_words import WORDS
from shared.model.incident_alerts import TITLES

ROOT = Path(__file__).parents[2]


def test_the_runbook_has_every_alert():
    scan_titles = re.findall(
        r'"(?:info|warning|critical)",\s*(?:[\w.]+,\s+)?"([A-Z][^"]+)"',
        (ROOT / "repair/scan/scan_alerts.py").read_text(),
    )
    scan_titles += [*{words.title for words in WORDS.values()}, "Nodes are held back"]
    assert len(scan_titles) >= 10
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert [title for title in (*TITLES.values(), *scan_titles) if title not in runbook] == []
