"""The telemetry worker: it turns trace events into OTLP spans, and posts them."""
