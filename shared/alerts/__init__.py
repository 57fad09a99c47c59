"""Delivers the alerts in the outbox as cards, pages and CloudEvents."""
