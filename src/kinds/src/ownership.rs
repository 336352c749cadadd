use coracle_api::Resource;

/// The dotted paths that a write to `subresource` cannot set, and so does not come to own.
pub fn unowned_fields(resource: &Resource, subresource: &str) -> &'static [&'static str] {
    match (resource.kind.as_str(), subresource) {
        ("CertificateSigningRequest", "") => &["spec", "status"],
        ("CertificateSigningRequest", "status") => &["spec", "status.conditions"],
        ("CertificateSigningRequest", _) => &["spec", "status.certificate"],
        ("Deployment", "status") => &["spec", "metadata.labels"],
        ("Pod", "status") => &["spec", "metadata.ownerReferences"],
        ("FlowSchema" | "PriorityLevelConfiguration" | "ValidatingAdmissionPolicy" | "VolumeAttachment", "status") => {
            &["spec", "metadata"]
        }
        (_, "status") => &["spec"],
        _ if resource.subresource("status").is_some() => &["status"],
        _ => &[],
    }
}
