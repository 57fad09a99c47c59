"""Exports a metric and a log line from a process that can reach only one port on loopback.

The exporter has two other ways out: its usage statistics, which probe the VM metadata address,
and its remote settings. Both may start late, so this also reports whether they are switched on.
"""

import contextvars
import json
import sys
import time

ALLOWED = ("127.0.0.1", int(sys.argv[1]))
blocked = []


def refuse_other_addresses(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        address = arguments
    else:
        return
    if tuple(address[:2]) != ALLOWED:
        blocked.append(f"{event} {address}")
        raise OSError(f"{address} is not the ingestion endpoint.")


def main():
    from azure.core.credentials import AccessToken
    from opentelemetry._logs import get_logger_provider
    from opentelemetry.metrics import get_meter_provider

    from shared import telemetry
    from shared.adapters.monitor import export
    from shared.settings import Settings

    class Identity:
        def get_token(self, scope, **_):
            return AccessToken(f"for {scope}", int(time.time()) + 3600)

    export(Settings(), Identity())
    telemetry.INCIDENTS.add(3, {"outcome": "recovered"})
    with telemetry.invocation():
        thread = contextvars.copy_context()
        thread.run(telemetry.log, "in_time", None, warning=True)
    thread.run(telemetry.log, "late", None, warning=True)
    get_meter_provider().shutdown()
    get_logger_provider().shutdown()

    from azure.monitor.opentelemetry.exporter._configuration._state import get_configuration_manager
    from azure.monitor.opentelemetry.exporter.statsbeat._state import is_statsbeat_enabled

    others = {
        "statistics": is_statsbeat_enabled(),
        "remote settings": get_configuration_manager() is not None,
    }
    print(json.dumps({"blocked": blocked, **others}))


if __name__ == "__main__":
    sys.addaudithook(refuse_other_addresses)  # before anything else is imported
    main()
