mod expressions;
mod matching;
mod policy;
mod webhook;

use coracle_api::json::Json;
pub use expressions::scope as expression_scope;
pub use webhook::{validate_client as validate_webhook_client, validate_review_versions};

use crate::{Group, Hooks};

pub const GROUP: Group = Group {
    name: "admissionregistration.k8s.io",
    kinds: &[
        ("v1/mutatingwebhookconfigurations", &webhook::HOOKS),
        ("v1/validatingadmissionpolicies", &policy::POLICY),
        ("v1/validatingadmissionpolicybindings", &policy::BINDING),
        ("v1/validatingwebhookconfigurations", &webhook::HOOKS),
    ],
    defaults: &[
        ("admissionregistration.v1.MatchResources", matching::defaults),
        ("admissionregistration.v1.MutatingWebhook", |hook| {
            webhook::defaults(hook);
            hook.or_set("reinvocationPolicy", "Never");
        }),
        ("admissionregistration.v1.NamedRuleWithOperations", |rule| rule.or_set("scope", "*")),
        ("admissionregistration.v1.RuleWithOperations", |rule| rule.or_set("scope", "*")),
        ("admissionregistration.v1.ServiceReference", |service| service.or_set("port", 443)),
        ("admissionregistration.v1.ValidatingAdmissionPolicySpec", |spec| spec.or_set("failurePolicy", "Fail")),
        ("admissionregistration.v1.ValidatingWebhook", webhook::defaults),
    ],
};

const COMMON: Hooks = Hooks { generation: &["spec", "webhooks"], unconditional_update: false, ..Hooks::PLAIN };
const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];
