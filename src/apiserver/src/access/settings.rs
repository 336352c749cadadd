use super::authentication::{OidcSettings, TokenFile};

/// What an operator may choose about who gets in.
pub struct Settings {
    /// Of service account tokens. The first signs; all are accepted. Never empty.
    pub issuers: Vec<String>,
    /// The names by which tokens may address this API.
    pub audiences: Vec<String>,
    /// Where others find the key of service account tokens, if not at this server.
    pub jwks_uri: Option<String>,
    pub max_token_seconds: Option<i64>,
    /// Lets the token of a pod's usual volume outlive its stated expiry, for clients that never read it again.
    pub extend_tokens: bool,
    /// Whether the health checks and the version need no credentials.
    pub anonymous: bool,
    pub bootstrap_tokens: bool,
    pub token_file: TokenFile,
    pub oidc: Option<OidcSettings>,
}

impl Settings {
    pub fn new(cluster_domain: &str) -> Self {
        let issuers = vec![format!("https://kubernetes.default.svc.{cluster_domain}")];
        Self {
            audiences: issuers.clone(),
            issuers,
            jwks_uri: None,
            max_token_seconds: None,
            extend_tokens: true,
            anonymous: true,
            bootstrap_tokens: true,
            token_file: TokenFile::default(),
            oidc: None,
        }
    }
}
