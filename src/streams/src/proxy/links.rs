//! Makes a backend's redirects and pages point back through the proxy.

use std::io::Read;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use coracle_api::Status;
use futures::{StreamExt, stream};

use super::{html, unreachable};

/// A larger page is passed on as it is.
const MAX_PAGE: usize = 8 << 20;

pub struct Links {
    /// The path at which clients see the backend's root, with no slash at its end.
    pub prefix: String,
    /// The names that a backend may take for its own: its address, and the host that the client asked for.
    pub backend: String,
    pub public_host: String,
}

impl Links {
    pub async fn rewrite(&self, response: Response) -> Result<Response, Status> {
        let (mut head, body) = response.into_parts();
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
        let (location, media_type, encoding) =
            (text(header::LOCATION), text(header::CONTENT_TYPE), text(header::CONTENT_ENCODING));
        if let Some(moved) = self.moved(&location).and_then(|url| HeaderValue::try_from(url).ok()) {
            head.headers.insert(header::LOCATION, moved);
        }
        let is_page = media_type.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case("text/html"));
        if !is_page || head.status == StatusCode::PARTIAL_CONTENT || !matches!(&*encoding, "" | "gzip" | "deflate") {
            return Ok(Response::from_parts(head, body));
        }
        let (mut chunks, mut received) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            received.extend(chunk.map_err(unreachable)?);
            if received.len() > MAX_PAGE {
                let whole = stream::iter([Ok(Bytes::from(received))]).chain(chunks);
                return Ok(Response::from_parts(head, Body::from_stream(whole)));
            }
        }
        // The answer to HEAD has no page, and keeps its headers.
        let Some(page) = decode(&received, &encoding).filter(|page| !page.is_empty()) else {
            return Ok(Response::from_parts(head, received.into()));
        };
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.remove(header::CONTENT_ENCODING);
        Ok(Response::from_parts(head, html::rewrite(&page, &|url| self.moved(url)).into()))
    }

    /// `None` for a URL that is relative, leads elsewhere or is right already.
    fn moved(&self, url: &str) -> Option<String> {
        let (origin, path) = match ["http://", "https://", "//"].iter().find_map(|start| url.strip_prefix(start)) {
            Some(rest) => match rest.split_at(rest.find('/')?) {
                (host, path) if host == self.public_host => (format!("https://{host}"), path),
                (host, path) if host == self.backend => (String::new(), path),
                _ => return None,
            },
            None if url.starts_with('/') => (String::new(), url),
            None => return None,
        };
        let prefix = if path.starts_with(&self.prefix) { "" } else { &self.prefix };
        Some(format!("{origin}{prefix}{path}")).filter(|moved| moved != url)
    }
}

fn decode(received: &[u8], encoding: &str) -> Option<Vec<u8>> {
    let reader: Box<dyn Read> = match encoding {
        "gzip" => Box::new(flate2::read::MultiGzDecoder::new(received)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(received)),
        _ => Box::new(received),
    };
    let mut page = Vec::new();
    (reader.take(MAX_PAGE as u64 + 1).read_to_end(&mut page).ok()? <= MAX_PAGE).then_some(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_to_the_backend_move() {
        let links = Links { prefix: "/p".into(), backend: "10.0.0.1:80".into(), public_host: "api".into() };
        for (page, expected) in [
            (r#"<a href="/x">/y</a>"#, r#"<a href="/p/x">/y</a>"#),
            ("<IMG alt='a>b' SRC = '/x?a=1&amp;b'/>", "<IMG alt='a>b' SRC = '/p/x?a=1&amp;b'/>"),
            ("<form hidden action=/x>", "<form hidden action=/p/x>"),
            ("<a href=http://10.0.0.1:80/x><a href=http://api/x>", "<a href=/p/x><a href=https://api/p/x>"),
            (
                "<script src=/x>'<a href=/y>'</script><a href=/z>",
                "<script src=/p/x>'<a href=/y>'</script><a href=/p/z>",
            ),
        ] {
            assert_eq!(html::rewrite(page.as_bytes(), &|url| links.moved(url)), expected.as_bytes(), "{page}");
        }
        let untouched = "<a href=x><a href=//other/x><a href=/p/x><b href=/x><!-- <a href=/x> --> 1 < 2 <a href=\"/x";
        for end in 0..=untouched.len() {
            let page = &untouched.as_bytes()[..end];
            assert_eq!(html::rewrite(page, &|url| links.moved(url)), page);
        }
    }
}
