//! Raw requests, through curl.

use base64::prelude::*;
use serde_json::Value;

use super::Cluster;

pub struct Request<'a> {
    cluster: &'a Cluster,
    arguments: Vec<String>,
    body: Option<Vec<u8>>,
    as_admin: bool,
}

#[derive(Debug)]
pub struct Response {
    pub code: u16,
    /// One `name: value` on each line, with names in lower case.
    pub headers: String,
    pub body: Vec<u8>,
}

impl<'a> Request<'a> {
    pub(super) fn new(cluster: &'a Cluster, method: &str, path: &str) -> Self {
        let arguments = vec!["-X".into(), method.into(), format!("https://127.0.0.1:6443{path}")];
        Self { cluster, arguments, body: None, as_admin: true }
    }

    /// More arguments for curl.
    pub fn with(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        self.with(&["-H", &format!("{name}: {value}")])
    }

    pub fn body(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: Some(body.into()), ..self }.header("content-type", content_type).with(&["--data-binary", "@-"])
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Sends no client certificate.
    pub fn anonymously(self) -> Self {
        Self { as_admin: false, ..self }
    }

    #[track_caller]
    pub fn send(self) -> Response {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
        let kubeconfig = std::fs::read_to_string(self.cluster.folder().join("kubeconfig")).unwrap();
        let mut words = ["curl", "-sS", "--globoff", "--path-as-is", "--noproxy", "*", "-w", "%{http_code}"]
            .map(String::from)
            .to_vec();
        let credentials = [
            ("--cacert", "certificate-authority-data"),
            ("--cert", "client-certificate-data"),
            ("--key", "client-key-data"),
        ];
        for (flag, key) in &credentials[..if self.as_admin { 3 } else { 1 }] {
            let encoded =
                kubeconfig.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")).unwrap();
            std::fs::write(file(key), BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            words.extend([flag.to_string(), file(key)]);
        }
        words.extend(["-D".into(), file("headers"), "-o".into(), file("body")].into_iter().chain(self.arguments));
        let code = self
            .cluster
            .exec(&words.iter().map(String::as_str).collect::<Vec<_>>(), &self.body.unwrap_or_default())
            .ok();
        let read = |name| std::fs::read(file(name)).unwrap_or_default();
        Response {
            code: code.parse().unwrap(),
            headers: String::from_utf8_lossy(&read("headers")).into(),
            body: read("body"),
        }
    }
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// The JSON body of an answer that must have this code.
    #[track_caller]
    pub fn expect(&self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }
}
