//! What `js/questions.js` calls: `check`, `limit`, `peek`, `reset`, `settle` and `flush`.

use crate::decision::new_decision;
use crate::fetch;
use crate::flags::Flags;
use crate::incoming::peer_headers;
use crate::platform::{Bindings, Context};
use crate::services::{Instance, Scope};
use rltbe_service::limiter::Span;
use rltbe_service::limiter::answer::Problem;
use rltbe_service::rules::{PeerHeaders, Request, Target};
use rltbe_service::{Answer, Incoming, Pending, Question};
use wasm_bindgen::prelude::*;
use worker::js_sys::{Array, Error};

/// Stands for the request that a program does not have.
struct Program(Flags);

impl Incoming for Program {
    fn method(&self) -> &str {
        ""
    }

    fn target(&self) -> Target<'_> {
        Target { authority: "rltbe.invalid", ..Target::default() }
    }

    fn read_head(&self, _: &mut Request) {}

    fn id(&self) -> Option<&str> {
        None
    }

    fn read_body(&self, _: usize, _: Span) -> Pending<usize> {
        Box::pin(std::future::ready(Ok(0)))
    }

    fn copy_body(&self, _: &mut [u8]) {}

    fn peer_headers(&self) -> Option<PeerHeaders> {
        peer_headers(self.0)
    }
}

/// Does what `verb` says with a question, which is JSON. `settle` also takes a receipt, and a cost as JSON.
/// Returns `[decision, receipt]` or an empty list, or an `Error`, or a promise of one of those.
#[wasm_bindgen]
#[expect(clippy::too_many_arguments, reason = "each is one value from JavaScript")]
pub fn ask(
    limiter: usize,
    verb: u8,
    question: String,
    receipt: Option<String>,
    cost: Option<String>,
    has_new_settings: bool,
    env: Bindings,
    ctx: Context,
) -> JsValue {
    let Some(instance) = Instance::numbered(limiter) else { return JsValue::UNDEFINED };
    let scope = instance.enter_knowing(env, ctx.clone(), has_new_settings, None);
    let work = async move {
        let settlement = receipt.as_deref().zip(cost.as_deref());
        let outcome = answer(&scope, verb, &question, settlement).await;
        scope.start_jobs();
        match outcome {
            Ok(Some(Answer { view, headers, receipt })) => {
                let decision = new_decision(view, &instance.memo.list_of(&headers));
                Array::of2(&decision, &receipt.into()).into()
            }
            Ok(None) => Array::new().into(),
            Err(problem) => Error::new(&problem.detail).into(),
        }
    };
    fetch::start(&ctx, Box::pin(work))
}

// The verbs, as `js/questions.js` numbers them.
const CHECK: u8 = 0;
const PEEK: u8 = 1;
const RESET: u8 = 2;
const SETTLE: u8 = 3;

async fn answer(
    scope: &Scope,
    verb: u8,
    question: &str,
    settlement: Option<(&str, &str)>,
) -> Result<Option<Answer>, Problem> {
    let program = Program(scope.host.limiter.flags);
    let questions = scope.on().questions(&program);
    let question = &Question::read(question)?;
    let (receipt, cost) = settlement.unwrap_or_default();
    match verb {
        CHECK => questions.check(question).await.map(Some),
        PEEK => questions.peek(question).await.map(Some),
        RESET => questions.reset(question).await.map(|()| None),
        SETTLE => questions.settle(question, receipt, cost).await.map(|()| None),
        _ => questions.flush().await.map(|()| None),
    }
}
