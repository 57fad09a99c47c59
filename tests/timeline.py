"""Reads an incident's timeline, as a person would."""


def has_noted(incident, reason):
    return any(entry.reason == reason for entry in incident.timeline)
