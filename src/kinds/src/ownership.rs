use coracle_api::Resource;

/// The dotted paths that a write to `subresource` cannot set, and so does not come to own.
pub fn unowned_fields(resource: &Resource, subresource: &str) -> &'static [&'static str] {
    // A custom resource may have the name of a built-in kind.
    match (resource.schema.map_or("custom", |_| &resource.kind), subresource) {
        ("CertificateSigningRequest", "") => &["spec", "status"],
        ("CertificateSigningRequest", "status") => &["spec", "status.conditions"],
        ("CertificateSigningRequest", _) => &["spec", "status.certificate"],
        ("Deployment", "status") => &["spec", "metadata.labels"],
        ("Pod", "status") => &["spec", "metadata.ownerReferences"],
        (
            "custom" | "FlowSchema" | "PriorityLevelConfiguration" | "ValidatingAdmissionPolicy" | "VolumeAttachment",
            "status",
        ) => &["spec", "metadata"],
        (_, "status") => &["spec"],
        _ if resource.subresource("status").is_some() => &["status"],
        _ => &[],
    }
}
