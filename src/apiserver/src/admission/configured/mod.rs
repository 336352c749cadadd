//! The admission that users configure: webhooks and policies.

mod matching;
mod policy;
mod subject;
mod type_check;
mod webhook;

pub use policy::validate as validate_by_policies;
pub use type_check::type_check;
pub use webhook::{Mutation, validate as validate_by_webhooks};

use super::Review;
use crate::extensions::Derived;

pub const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";

pub struct Configured {
    mutating: Derived<Vec<webhook::Webhook>>,
    validating: Derived<Vec<webhook::Webhook>>,
    policies: Derived<policy::Policy>,
    bindings: Derived<serde_json::Value>,
}

impl Default for Configured {
    fn default() -> Self {
        Self {
            mutating: Derived::new("mutatingwebhookconfigurations.admissionregistration.k8s.io", webhook::parse),
            validating: Derived::new("validatingwebhookconfigurations.admissionregistration.k8s.io", webhook::parse),
            policies: Derived::new(POLICIES, policy::Policy::new),
            bindings: Derived::new("validatingadmissionpolicybindings.admissionregistration.k8s.io", |it| it.value()),
        }
    }
}

impl Review<'_> {
    /// A broken webhook or policy must not keep anyone from removing it, nor the server from starting.
    fn is_exempt(&self) -> bool {
        self.caller.is_beyond_review || self.resource.group == "admissionregistration.k8s.io"
    }
}
