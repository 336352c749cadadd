//! Finds the URLs in a page's tags. Every other byte is left as it is.

use std::ops::Range;

/// Elements whose content is text, whatever it looks like.
const RAW_TEXT: [&str; 4] = ["script", "style", "textarea", "title"];

fn holds_url(element: &str, attribute: &str) -> bool {
    match attribute {
        "href" => matches!(element, "a" | "area" | "base" | "link"),
        "src" => {
            matches!(element, "audio" | "embed" | "frame" | "iframe" | "img" | "input" | "script" | "source" | "video")
        }
        "cite" => matches!(element, "blockquote" | "del" | "ins" | "q"),
        "longdesc" => matches!(element, "frame" | "iframe" | "img"),
        "usemap" => matches!(element, "img" | "input" | "object"),
        "formaction" => matches!(element, "button" | "input"),
        "codebase" => matches!(element, "applet" | "object"),
        "classid" | "data" => element == "object",
        _ => matches!(
            (element, attribute),
            ("form", "action")
                | ("body", "background")
                | ("video", "poster")
                | ("html", "manifest")
                | ("head", "profile")
        ),
    }
}

pub fn rewrite(page: &[u8], moved: &dyn Fn(&str) -> Option<String>) -> Vec<u8> {
    let mut scanner = Scanner { page, at: 0, urls: Vec::new() };
    while scanner.next_tag().is_some() {}
    let (mut rewritten, mut copied) = (Vec::with_capacity(page.len()), 0);
    for place in scanner.urls {
        if let Some(url) = str::from_utf8(&page[place.clone()]).ok().and_then(moved) {
            rewritten.extend([&page[copied..place.start], url.as_bytes()].concat());
            copied = place.end;
        }
    }
    rewritten.extend(&page[copied..]);
    rewritten
}

struct Scanner<'a> {
    page: &'a [u8],
    at: usize,
    urls: Vec<Range<usize>>,
}

/// The methods return `None` at the end of the page.
impl Scanner<'_> {
    fn until(&mut self, stop: impl Fn(u8) -> bool) -> Option<Range<usize>> {
        let start = self.at;
        self.at += self.page.get(start..)?.iter().position(|byte| stop(*byte))?;
        Some(start..self.at)
    }

    fn skip_past(&mut self, text: &str) -> Option<()> {
        let mut places = self.page.get(self.at..)?.windows(text.len());
        self.at += places.position(|place| place.eq_ignore_ascii_case(text.as_bytes()))? + text.len();
        Some(())
    }

    fn after_space(&mut self) -> Option<u8> {
        self.until(|byte| !byte.is_ascii_whitespace()).map(|space| self.page[space.end])
    }

    fn name(&mut self) -> Option<String> {
        let place = self.until(|byte| byte.is_ascii_whitespace() || b"/>=".contains(&byte))?;
        Some(String::from_utf8_lossy(&self.page[place]).to_ascii_lowercase())
    }

    fn value(&mut self) -> Option<Range<usize>> {
        let quote @ (b'"' | b'\'') = self.after_space()? else {
            return self.until(|byte| byte.is_ascii_whitespace() || byte == b'>');
        };
        self.at += 1;
        self.until(|byte| byte == quote).inspect(|_| self.at += 1)
    }

    fn next_tag(&mut self) -> Option<()> {
        self.skip_past("<")?;
        if self.page[self.at..].starts_with(b"!--") {
            return self.skip_past("-->");
        } else if !self.page.get(self.at)?.is_ascii_alphabetic() {
            return Some(());
        }
        let element = self.name()?;
        loop {
            match self.after_space()? {
                b'>' if RAW_TEXT.contains(&&*element) => return self.skip_past(&format!("</{element}")),
                b'>' => return Some(()),
                b'/' | b'=' => self.at += 1,
                _ => {
                    let attribute = self.name()?;
                    if self.after_space()? == b'=' {
                        self.at += 1;
                        let value = self.value()?;
                        self.urls.extend(holds_url(&element, &attribute).then_some(value));
                    }
                }
            }
        }
    }
}
