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

/// Does what `verb` says with a question. That is JSON, or else a rule's name and a key on a line each. `settle`
/// also takes a receipt, and a cost as JSON.
///
/// Returns a decision, `[decision, receipt]`, `null` if there is nothing to say, or an `Error`. Or a promise of one.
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
        let outcome = answer(&scope, verb, &question, receipt.as_deref(), cost.as_deref()).await;
        scope.start_jobs();
        match outcome {
            Ok(Some(Answer { view, headers, receipt })) => {
                let decision = new_decision(view, &instance.memo.list_of(&headers));
                match receipt {
                    Some(receipt) => Array::of2(&decision, &receipt.into()).into(),
                    None => decision.into(),
                }
            }
            Ok(None) => JsValue::NULL,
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
    receipt: Option<&str>,
    cost: Option<&str>,
) -> Result<Option<Answer>, Problem> {
    let program = Program(scope.host.limiter.flags);
    let questions = scope.on().questions(&program);
    let question = &match question.split_once('\n') {
        Some((rule, key)) => Question::by_name(rule, key),
        None => Question::read(question)?,
    };
    // Unboxed, the rarer futures would make that of each check larger, and so slower to start.
    match verb {
        CHECK => questions.check(question).await.map(Some),
        PEEK => Box::pin(questions.peek(question)).await.map(Some),
        RESET => Box::pin(questions.reset(question)).await.map(|()| None),
        SETTLE => Box::pin(questions.settle(question, receipt, cost.unwrap_or_default()))
            .await
            .map(|()| None),
        _ => Box::pin(questions.flush()).await.map(|()| None),
    }
}
