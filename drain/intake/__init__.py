"""These modules turn Event Grid's events, node conditions and people's requests into drains."""
