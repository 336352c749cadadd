use axum::response::Response;
use coracle_api::Status;

use super::{Exchange, metrics, render};

/// A failing component restarts by itself, so it counts against readiness alone.
pub(super) fn serve(exchange: &Exchange, segments: &[&str]) -> Result<Response, Status> {
    let (api, query) = (&exchange.api, &exchange.query);
    let (kind, only) = match *segments {
        ["metrics"] => return metrics::report(api),
        [kind] => (kind, None),
        [kind, name] if kind != "metrics" => (kind, Some(name)),
        _ => return Err(Status::no_such_path()),
    };
    let mut checks = vec![("ping".to_owned(), true)];
    if kind != "livez" {
        checks.extend(api.tasks.health().into_iter().map(|(name, problem)| (name, problem.is_none())));
        checks.push(("shutdown".into(), !api.tasks.stopping().is_cancelled()));
    }
    checks.retain(|(name, _)| only.map_or(!query.all("exclude").any(|excluded| excluded == name), |only| only == name));
    if checks.is_empty() && only.is_some() {
        return Err(Status::no_such_path());
    }
    let passed = checks.iter().all(|(_, passed)| *passed);
    // Anyone may ask, so the reasons stay in the log.
    let line = |(name, passed): &(String, bool)| {
        if *passed { format!("[+]{name} ok\n") } else { format!("[-]{name} failed: reason withheld\n") }
    };
    let body = match (passed, query.has("verbose")) {
        (true, false) => "ok".to_owned(),
        _ => format!(
            "{}{kind} check {}\n",
            checks.iter().map(line).collect::<String>(),
            if passed { "passed" } else { "failed" }
        ),
    };
    Ok(render::response(if passed { 200 } else { 500 }, "text/plain; charset=utf-8", body.into()))
}
