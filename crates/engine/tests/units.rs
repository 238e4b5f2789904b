//! Spans, as headers and waits use them.

use rltbe_engine::Span;

#[test]
fn whole_seconds_round_up() {
    let spans = [0.0, 1.0, 2000.0, 2500.0].map(Span::millis);
    assert_eq!(spans.map(Span::as_secs), [0.0, 0.001, 2.0, 2.5]);
    assert_eq!(spans.map(Span::whole_secs), [0, 1, 2, 3]);
}

#[test]
fn the_shorter_span_is_the_least_in_either_order() {
    let short = Span::SECOND;
    let long = Span::secs(2.0);
    assert_eq!([short.min(long), long.min(short)], [short; 2]);
}
