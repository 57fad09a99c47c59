"""Exports metrics to Application Insights. Logs get there through the Functions host."""

import os

from azure.core.credentials import TokenCredential

from shared.settings import Settings


def export_metrics(settings: Settings, credential: TokenCredential) -> None:
    """Starts the export of metrics.

    It exports no traces, since tracing the HTTP clients would record the channels' secret URLs.
    """
    # The exporter's usage statistics would probe the VM metadata address.
    os.environ.setdefault("APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL", "true")
    os.environ.setdefault("APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED", "true")
    from azure.monitor.opentelemetry.exporter import AzureMonitorMetricExporter
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    assert settings.app_insights
    exporter = AzureMonitorMetricExporter(
        connection_string=settings.app_insights.get_secret_value(),
        credential=credential,
        disable_offline_storage=True,
    )
    set_meter_provider(MeterProvider([PeriodicExportingMetricReader(exporter)]))
