"""Exports to Application Insights the metrics, and the log lines that the host would drop."""

import os

from azure.core.credentials import TokenCredential

from shared.settings import Settings


def export(settings: Settings, credential: TokenCredential) -> None:
    """Starts both exports.

    It exports no traces, since tracing the HTTP clients would record the channels' secret URLs.
    """
    # The exporter's usage statistics would probe the VM metadata address.
    os.environ.setdefault("APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL", "true")
    os.environ.setdefault("APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED", "true")
    from azure.monitor.opentelemetry.exporter import (
        AzureMonitorLogExporter,
        AzureMonitorMetricExporter,
    )
    from opentelemetry._logs import set_logger_provider
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    assert settings.app_insights
    options = {
        "connection_string": settings.app_insights.get_secret_value(),
        "credential": credential,
        "disable_offline_storage": True,
    }
    reader = PeriodicExportingMetricReader(AzureMonitorMetricExporter(**options))
    set_meter_provider(MeterProvider([reader]))
    logs = LoggerProvider()
    logs.add_log_record_processor(BatchLogRecordProcessor(AzureMonitorLogExporter(**options)))
    set_logger_provider(logs)
