"""Reads the exports of three tiers' requests with each format's own library."""

import collections
import json
import pathlib

import duckdb
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

exported = ExportTraceServiceRequest.FromString(pathlib.Path("x.otlp").read_bytes())
spans = [
    span for process in exported.resource_spans for scope in process.scope_spans
    for span in scope.spans
]
traces = collections.defaultdict(list)
for span in spans:
    assert (len(span.trace_id), len(span.span_id)) == (16, 8)
    assert span.start_time_unix_nano <= span.end_time_unix_nano
    traces[span.trace_id].append(span)


def is_whole(trace):
    """Three servers and the two calls between them, each under the one before."""
    children = {span.parent_span_id: span for span in trace}
    kinds, parent = [], b""
    while parent in children:
        kinds.append(children[parent].kind)
        parent = children[parent].span_id
    return kinds == [2, 3, 2, 3, 2] and len(trace) == 5


events = Trace.FromString(pathlib.Path("x.pftrace").read_bytes()).packet
tracks = {it.track_descriptor.uuid for it in events if "requests to" in it.track_descriptor.name}
rows, outer = duckdb.sql(
    "SELECT count(*), count(*) FILTER (WHERE \"outer\") FROM 'x.requests.parquet'"
).fetchall()[0]
print(json.dumps({
    "whole_traces": sum(map(is_whole, traces.values())),
    "has_cause": any("recount_stock" in str(span.attributes) for span in spans),
    "rows": rows,
    "outer_rows": outer,
    "slices": sum(
        it.track_event.track_uuid in tracks and it.track_event.type == 1 for it in events
    ),
}))
