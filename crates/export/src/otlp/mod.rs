//! Requests and their calls as OpenTelemetry spans: one `ExportTraceServiceRequest` in protobuf.

use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_analyze::spans::{Catalog, Exchange, Lineage, Span};
use holdup_analyze::summary::Summary;
use holdup_analyze::units::percent;
use holdup_trace::{ThreadId, Time};
use prost::Message;

use self::messages::*;
use crate::{Exporter, Options, Output, text};

mod messages;

const SPANS_A_BATCH: usize = 4096;
/// So many spans can wait to learn which request they belong to. Older ones go by the guess.
const MAX_WAITING: usize = 8 * SPANS_A_BATCH;
const MAX_CAUSES: usize = 4;
/// The causes of a briefer request are not worth their room.
const EXPLAINED_NS: u64 = 1_000_000;

struct Otlp {
    out: Output,
    /// The oldest first.
    drafts: Vec<Draft>,
    new_drafts: usize,
}

/// A span that lacks its trace and its parent.
struct Draft {
    thread: ThreadId,
    lineage: Lineage,
    span: OtlpSpan,
}

pub fn start(out: Output, summary: &Summary, _: Options) -> io::Result<Box<dyn Exporter>> {
    crate::require_requests(summary)?;
    Ok(Box::new(Otlp { out, drafts: Vec::new(), new_drafts: 0 }))
}

fn attribute(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { text: Some(text(value)), number: None }) }
}

fn number(key: &str, value: u64) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { text: None, number: value.try_into().ok() }),
    }
}

fn draft(exchange: &Exchange, catalog: &Catalog) -> Draft {
    let recording = catalog.tables.recording();
    let (start, unix_start_ns) =
        recording.map(|it| (it.start, it.unix_start_ns)).unwrap_or_default();
    let unix_ns = |time: Time| unix_start_ns.saturating_add(time.0).saturating_sub(start.0);
    let is_request = exchange.turn.is_some();
    let mut attributes = vec![attribute("server.address", catalog.address(exchange))];
    attributes.extend(catalog.protocol(exchange).map(|it| attribute("network.protocol.name", it)));
    attributes.extend((exchange.times > 1).then(|| number("holdup.requests", exchange.times)));
    let ns = exchange.end.since(exchange.start);
    let parts = if ns >= EXPLAINED_NS { catalog.parts(exchange) } else { Vec::new() };
    for (rank, part) in (1..).zip(parts.iter().take(MAX_CAUSES)) {
        let words = format!("{} {}", percent(part.ns, ns), holdup_render::roles::doing(part));
        let clauses = part
            .chain
            .iter()
            .filter(|it| holdup_render::roles::adds(it))
            .flat_map(|it| &it.clauses);
        let words = clauses.fold(words, |all, it| format!("{all}; {it}"));
        attributes.push(attribute(&format!("holdup.cause.{rank}"), &words));
        attributes.push(number(&format!("holdup.cause.{rank}.ns"), part.ns));
    }
    let span = OtlpSpan {
        trace_id: Vec::new(),
        span_id: exchange.lineage.own().to_be_bytes().into(),
        parent_span_id: Vec::new(),
        name: text(catalog.name(exchange).unwrap_or(if is_request { "request" } else { "call" })),
        kind: if is_request { SERVER } else { CLIENT },
        start_unix_ns: unix_ns(exchange.start),
        end_unix_ns: unix_ns(exchange.end),
        attributes,
        status: exchange
            .is_unanswered()
            .then(|| Status { message: "unanswered".into(), code: ERROR }),
    };
    Draft { thread: exchange.thread, lineage: exchange.lineage.clone(), span }
}

impl Draft {
    fn finish(self, unix_start_ns: u64) -> OtlpSpan {
        let parent = self.lineage.parent();
        OtlpSpan {
            trace_id: [unix_start_ns, self.lineage.root()].map(u64::to_be_bytes).concat(),
            parent_span_id: parent.map(|it| it.to_be_bytes().into()).unwrap_or_default(),
            ..self.span
        }
    }
}

/// Removes the settled drafts, and the oldest of the others until only `may_wait` are left.
fn take_due<T>(drafts: &mut Vec<T>, is_settled: impl Fn(&T) -> bool, may_wait: usize) -> Vec<T> {
    let mut due = Vec::from_iter(drafts.extract_if(.., |it| is_settled(it)));
    due.extend(drafts.drain(..drafts.len().saturating_sub(may_wait)));
    due
}

impl Otlp {
    /// Messages of this type, end to end, read as one.
    fn write_batch(&mut self, may_wait: usize, catalog: &Catalog) -> io::Result<()> {
        let recording = catalog.tables.recording();
        let (host, unix_start_ns) = recording.map_or(("", 0), |it| (&it.host, it.unix_start_ns));
        let mut by_process = BTreeMap::<_, Vec<_>>::new();
        for draft in take_due(&mut self.drafts, |it| it.lineage.is_settled(), may_wait) {
            let spans = by_process.entry(catalog.process(draft.thread)).or_default();
            spans.push(draft.finish(unix_start_ns));
        }
        let caveats = holdup_render::caveats(&catalog.summary.quality).join(" ");
        let of_process = |((program, pid), spans): ((&str, u32), _)| {
            let mut attributes = vec![
                attribute("service.name", program),
                attribute("host.name", host),
                number("process.pid", pid.into()),
            ];
            attributes.extend((!caveats.is_empty()).then(|| attribute("holdup.caveats", &caveats)));
            let scope = Some(Scope { name: "holdup".into() });
            ResourceSpans {
                resource: Some(Resource { attributes }),
                scopes: vec![ScopeSpans { scope, spans }],
            }
        };
        self.new_drafts = 0;
        let resources = by_process.into_iter().map(of_process).collect();
        self.out.write_all(&Request { resources }.encode_to_vec())
    }
}

impl Exporter for Otlp {
    fn take(&mut self, told: &Span, catalog: &Catalog) -> io::Result<()> {
        let Span::Exchange(exchange) = told else { return Ok(()) };
        self.drafts.push(draft(exchange, catalog));
        self.new_drafts += 1;
        if self.new_drafts >= SPANS_A_BATCH {
            self.write_batch(MAX_WAITING, catalog)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, catalog: &Catalog) -> io::Result<()> {
        self.write_batch(0, catalog)?;
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::take_due;

    #[test]
    fn a_span_waits_for_its_request_while_there_is_room_and_none_is_lost() {
        let (mut drafts, is_settled) = (Vec::from_iter(1..=7), |it: &u32| it.is_multiple_of(2));
        assert_eq!(take_due(&mut drafts, is_settled, 4), [2, 4, 6]);
        drafts.push(9);
        assert_eq!(take_due(&mut drafts, is_settled, 4), [1]);
        assert_eq!(take_due(&mut drafts, |&it| it == 7, 4), [7]);
        assert_eq!(take_due(&mut drafts, is_settled, 0), [3, 5, 9]);
    }
}
