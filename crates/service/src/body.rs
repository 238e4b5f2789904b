//! Reads a request's body, within the isolate's room for bodies.

use crate::arrival::Arrival;
use crate::room::{Claim, NO_ROOM, Use};
use crate::{Hosted, Incoming, IoError, State};
use rltbe_limiter::Span;
use rltbe_limiter::rules::{Body, Fault, Request, USUAL_BODY_BYTES};

pub const DEADLINE: Span = Span::secs(20.0);
/// What a request costs in memory while its body is read, besides the body.
pub const READER_BYTES: usize = 4096;

/// The body's length, or `most` + 1 if it is longer than that. The origin still gets it all.
pub async fn read(incoming: &dyn Incoming, most: usize, within: Span) -> Result<usize, Fault> {
    let length = incoming.read_body(most, within).await.map_err(|why| match why {
        IoError::TimedOut(_) => {
            Fault::Rejected(408, "The body did not arrive within 20 seconds.".to_owned())
        }
        _ => Fault::Rejected(400, format!("The body could not be read: {why}.")),
    })?;
    Ok(length.min(most + 1))
}

impl Hosted<'_> {
    /// Gives the request what the rules read in its body, or the reason why that cannot be read.
    pub(crate) async fn read_body(self, request: &Arrival<'_>) {
        let body = self.body_within_room(request).await.map(|length| {
            // Wasm never gives memory back, so all bodies take turns in one buffer.
            let State { body_buffer, limiter, .. } = &mut *self.state();
            if length > body_buffer.len() {
                let most = limiter.rules().body_bytes() + 1;
                body_buffer.resize(length.max(if length > USUAL_BODY_BYTES { most } else { 0 }), 0);
            }
            let bytes = body_buffer.get_mut(..length).unwrap_or_default();
            request.incoming.copy_body(bytes);
            Body::read(bytes, request, limiter.rules()).into()
        });
        request.body.get_or_init(|| body);
    }

    /// A body of unknown length takes its room step by step.
    async fn body_within_room(self, request: &Arrival<'_>) -> Result<usize, Fault> {
        let (most, end) = (self.rules().body_bytes(), self.host.now() + DEADLINE);
        let length = request.header("content-length").and_then(|length| length.parse().ok());
        let mut step = length.unwrap_or(USUAL_BODY_BYTES).min(most);
        loop {
            drop(request.room.take());
            let claim = self.state().claim_body(request, step);
            let Some(claim) = claim else {
                let message = "Too many bodies are being read, so one was not.";
                self.state().complain("out_of_room", message, self.host);
                return Err(Fault::Rejected(503, NO_ROOM.to_owned()));
            };
            request.room.set(Some(claim));
            let length = read(request.incoming, step, end.since(self.host.now())).await?;
            if length <= step || step == most {
                return Ok(length);
            }
            step = (4 * step).max(USUAL_BODY_BYTES).min(most);
        }
    }
}

impl State {
    fn claim_body(&self, request: &Arrival, bytes: usize) -> Option<Claim> {
        let rules = self.limiter.rules();
        self.bodies.claim(
            self.gate.client(request, rules),
            READER_BYTES + bytes,
            Use::Bodies,
            rules,
        )
    }
}
