//! What ties an event to the request that caused it.

#[derive(Clone, Default)]
pub struct Correlation {
    pub parent: Option<TraceParent>,
    pub id: Option<String>,
}

/// A W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl TraceParent {
    pub fn parse(text: &str) -> Option<TraceParent> {
        let mut fields = text.split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let span_id = u64::try_from(span_id).ok()?;
        let is_valid = version != 0xff && trace_id != 0 && span_id != 0;
        is_valid.then_some(TraceParent { trace_id, span_id, sampled: flags & 1 == 1 })
    }
}
