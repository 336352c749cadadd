use axum::response::Response;

use coracle_api::Status;

use super::{Exchange, render};
use crate::Api;

pub(super) fn serve(exchange: &Exchange, segments: &[&str]) -> Result<Response, Status> {
    match *segments {
        [check @ ("healthz" | "livez" | "readyz")] => Ok(report(&exchange.api, check, exchange.query.has("verbose"))),
        _ => Err(Status::no_such_path()),
    }
}

/// A failing component restarts by itself, so it counts against readiness alone.
fn report(api: &Api, check: &str, verbose: bool) -> Response {
    let mut checks = vec![("ping".to_owned(), true)];
    if check != "livez" {
        checks.extend(api.tasks.health().into_iter().map(|(name, problem)| (name, problem.is_none())));
        checks.push(("shutdown".into(), !api.tasks.stopping().is_cancelled()));
    }
    let passed = checks.iter().all(|(_, passed)| *passed);
    // Anyone may ask, so the reasons stay in the log.
    let line = |(name, passed): &(String, bool)| {
        if *passed { format!("[+]{name} ok\n") } else { format!("[-]{name} failed: reason withheld\n") }
    };
    let body = match (passed, verbose) {
        (true, false) => "ok".to_owned(),
        _ => format!(
            "{}{check} check {}\n",
            checks.iter().map(line).collect::<String>(),
            if passed { "passed" } else { "failed" }
        ),
    };
    render::response(if passed { 200 } else { 500 }, "text/plain; charset=utf-8", body.into())
}
