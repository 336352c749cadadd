//! The paths that describe the API: version, discovery and OpenAPI.

use axum::response::Response;
use coracle_api::Status;

use super::{Exchange, render};
use crate::{discovery, openapi};

pub(super) fn serve(exchange: &Exchange, segments: &[&str]) -> Result<Response, Status> {
    let api = &exchange.api;
    let document = match *segments {
        ["version"] => discovery::version(),
        ["api"] => discovery::core_versions(api),
        ["api", version] => discovery::resource_list(api, version)?,
        ["apis"] => discovery::groups(api),
        ["apis", group] => discovery::group(api, group)?,
        ["apis", group, version] => discovery::resource_list(api, &format!("{group}/{version}"))?,
        ["openapi", "v3"] => openapi::index(api),
        ["openapi", "v3", ref root @ ..] => openapi::document(api, &root.join("/"))?,
        _ => return Err(Status::no_such_path()),
    };
    Ok(render::json(200, &document))
}
