use worker::{Context, Env, Request, Response, Result, event, web_sys};

const RULES: &str = r#"{ "rules": { "name": "api", "rate": "60/min", "burst": 3 } }"#;

#[event(fetch)]
async fn fetch(request: web_sys::Request, env: Env, ctx: Context) -> Result<web_sys::Response> {
    rltbe::limit(RULES, request, &env, &ctx, handle).await
}

async fn handle(mut request: Request) -> Result<Response> {
    Response::ok(format!("Hello, {}", request.text().await?))
}
