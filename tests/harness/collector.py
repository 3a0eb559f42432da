"""Takes the spans that Salt's daemons and commands export, as an OpenTelemetry collector does."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .daemon import Config
from .lab import Lab
from .waiting import wait_until

#: In a daemon's environment, it has spans exported at once instead of every 5 s.
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "100"}


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace: str
    id: str
    #: Empty for the root of a trace.
    parent: str


class Collector:
    def __init__(self, lab: Lab) -> None:
        self._spans: dict[str, Span] = {}
        self._address = lab.network.address(), lab.network.port()
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                take(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(self._address, Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.on_close(server.server_close)
        lab.on_close(server.shutdown)

    def settings(self, service: str) -> Config:
        """For a master or a minion. The commands of a master export under its name."""
        endpoint = "http://{}:{}/v1/traces".format(*self._address)
        return {"tracing": {"enabled": True, "endpoint": endpoint, "service_name": service}}

    def path_to(self, traceparent: str) -> list[Span]:
        """Waits for the span that a `traceparent` names, and for each above it. The top is first.

        It ends at the command's request to publish: 3008.7 never exports the CLI's span above that.
        """
        path = [self._wait(traceparent.split("-")[2], f"the span of {traceparent}")]
        while path[0].parent and path[0].name != "salt.req.send.publish":
            path.insert(0, self._wait(path[0].parent, f"the parent of {path[0]}"))
        return path

    def path_to_named(self, trace: str, service: str, name: str) -> list[Span]:
        def find() -> Span | None:
            spans = list(self._spans.values())
            return next(
                (s for s in spans if (s.trace, s.service, s.name) == (trace, service, name)), None
            )

        return self.path_to(f"00-{trace}-{wait_until(find, f'{name} of {service}').id}")

    def _wait(self, span_id: str, what: str) -> Span:
        return wait_until(lambda: self._spans.get(span_id), what)

    def _take(self, body: bytes) -> None:
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            labels = {label.key: label.value.string_value for label in group.resource.attributes}
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
                self._spans[span.span_id.hex()] = Span(labels["service.name"], span.name, *ids)
