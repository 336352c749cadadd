use std::collections::BTreeMap;

/// Who makes a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// A component of the server's own process, which needs no authorisation. No credential can claim this.
    pub in_process: bool,
}

impl User {
    pub const MASTERS: &str = "system:masters";
    pub const AUTHENTICATED: &str = "system:authenticated";
    /// The key in `extra` that tells one certificate or token of a user from another.
    pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

    /// An authenticated user.
    pub fn new(name: impl Into<String>, groups: &[&str]) -> Self {
        let groups = groups.iter().chain([&Self::AUTHENTICATED]).map(|group| group.to_string()).collect();
        Self { name: name.into(), groups, ..Self::default() }
    }

    pub fn in_group(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}
