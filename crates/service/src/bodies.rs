//! Reads the bodies of requests, within the isolate's room for them.

use crate::arrival::Arrival;
use crate::context::Context;
use crate::room::{Allocation, NO_ROOM, Room, Use};
use crate::{Host, Incoming, IoError};
use rltbe_limiter::Span;
use rltbe_limiter::rules::{Body, Fault, Rules, USUAL_BODY_BYTES};
use std::cell::RefCell;
use std::rc::Rc;

pub const DEADLINE: Span = Span::secs(20.0);
/// What a request costs in memory while its body is read, besides the body.
pub const READER_BYTES: usize = 4096;
/// A body of unknown length takes this many times more room each time that it runs out.
const GROWTH: usize = 4;

#[derive(Default)]
pub struct Bodies {
    room: Room,
    /// Wasm never gives memory back, so all bodies take turns in this one.
    buffer: RefCell<Vec<u8>>,
}

/// Has the host receive a body. Gives its length, or `most` + 1 if it is longer. The origin still gets it all.
pub async fn receive(incoming: &dyn Incoming, most: usize, within: Span) -> Result<usize, Fault> {
    match incoming.read_body(most, within).await {
        Ok(length) => Ok(length.min(most + 1)),
        Err(IoError::TimedOut(_)) => {
            Err(Fault::Rejected(408, "The body did not arrive within 20 seconds.".to_owned()))
        }
        Err(why) => Err(Fault::Rejected(400, format!("The body could not be read: {why}."))),
    }
}

impl Bodies {
    /// Waits for as much of the body as the rules read, in room that counts as `client`'s. Gives its length.
    async fn receive(
        &self,
        arrival: &mut Arrival<'_>,
        client: u64,
        rules: &Rules,
        context: Context<'_>,
    ) -> Result<usize, Fault> {
        if let Some(body) = &arrival.described_body {
            return Ok(body.len());
        }
        let most = rules.body_bytes();
        let end = context.now() + DEADLINE;
        let length = arrival.request.header("content-length").and_then(|it| it.parse().ok());
        let mut step = length.unwrap_or(USUAL_BODY_BYTES).min(most);
        loop {
            // The room that it had is given back first, or that would count against the new.
            arrival.body_room = None;
            arrival.body_room =
                Some(self.take_room(client, READER_BYTES + step, rules, context)?);
            let length = receive(arrival.incoming, step, end.since(context.now())).await?;
            if length <= step || step == most {
                return Ok(length);
            }
            step = (GROWTH * step).max(USUAL_BODY_BYTES).min(most);
        }
    }

    /// What the rules read in the body. That stays while the request waits, so it needs room too.
    pub async fn read(
        &self,
        arrival: &mut Arrival<'_>,
        client: u64,
        rules: &dyn Fn() -> Rc<Rules>,
        context: Context<'_>,
    ) -> Result<Body, Fault> {
        let length = self.receive(arrival, client, &rules(), context).await?;
        // The rules may have changed meanwhile.
        let rules = &rules();
        let body = self.parse(arrival, length, rules, context.host);
        arrival.fields_room = None;
        if body.bytes() > READER_BYTES && arrival.body_room.is_some() {
            arrival.fields_room = Some(self.take_room(client, body.bytes(), rules, context)?);
        }
        Ok(body)
    }

    fn take_room(
        &self,
        client: u64,
        bytes: usize,
        rules: &Rules,
        context: Context,
    ) -> Result<Allocation, Fault> {
        self.room.allocate(client, bytes, Use::Bodies, rules).ok_or_else(|| {
            context.complain("out_of_room", "Too many bodies are being read, so one was not.");
            Fault::Rejected(503, NO_ROOM.to_owned())
        })
    }

    /// For a body of which this much has been received.
    fn parse(&self, arrival: &Arrival, length: usize, rules: &Rules, host: &dyn Host) -> Body {
        let read = |bytes: &[u8]| Body::read(bytes, &arrival.request, rules, &|it| host.nfkc(it));
        if let Some(body) = &arrival.described_body {
            return read(body);
        }
        let mut buffer = self.buffer.borrow_mut();
        if length > buffer.len() {
            // After one large body the buffer is as large as it will ever be, and so moves no more.
            let largest = if length > USUAL_BODY_BYTES { rules.body_bytes() + 1 } else { 0 };
            buffer.resize(length.max(largest), 0);
        }
        let bytes = buffer.get_mut(..length).unwrap_or_default();
        arrival.incoming.copy_body(bytes);
        read(bytes)
    }
}
