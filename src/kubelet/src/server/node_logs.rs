//! Serves the files under `/var/log`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use coracle_api::Status;
use coracle_host::files;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::io::AsyncReadExt;

use super::routes::Query;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub async fn serve(root: &Path, segments: &[&str], query: &Query) -> Result<Response, Status> {
    if query.first("query").is_some() {
        return Err(Status::bad_request("log queries are not supported; name a file under /logs/"));
    }
    let asked: PathBuf =
        segments.iter().map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).collect();
    let resolve = |path: &Path| path.canonicalize().map_err(|_| Status::no_such_path());
    let (root, path) = (resolve(root)?, resolve(&root.join(asked))?);
    // A pod that may write there could plant a link to any other file.
    if !path.starts_with(root) || !(path.is_dir() || path.is_file()) {
        return Err(Status::no_such_path());
    } else if path.is_dir() {
        return listing(&path);
    }
    let file = tokio::fs::File::open(&path).await.map_err(Status::internal)?;
    let chunks = futures::stream::try_unfold(file, |mut file| async move {
        let mut chunk = BytesMut::with_capacity(32 << 10);
        std::io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then(|| (Bytes::from(chunk), file)))
    });
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(chunks)).into_response())
}

fn listing(folder: &Path) -> Result<Response, Status> {
    let (mut entries, mut page) = (files::list(folder).map_err(Status::internal)?, String::from("<pre>\n"));
    entries.sort();
    for entry in &entries {
        let (name, slash) =
            (utf8_percent_encode(files::name_of(entry), ESCAPED), if entry.is_dir() { "/" } else { "" });
        writeln!(page, "<a href=\"{name}{slash}\">{name}{slash}</a>").ok();
    }
    Ok(Html(page + "</pre>\n").into_response())
}
