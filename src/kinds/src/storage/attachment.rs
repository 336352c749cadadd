use coracle_api::json::Json;
use coracle_api::names;

use crate::columns::{self, Column};
use crate::rules::{self, cells, grammar};
use crate::{Field, Hooks, Part, core};

pub const HOOKS: Hooks = Hooks {
    unconditional_update: false,
    validate,
    parts: &[Part {
        prepare: |new, old| {
            rules::only_status(new, old);
            rules::drop_fields(new, &["status.attachError.errorCode", "status.detachError.errorCode"]);
        },
        ..rules::status(|attachment| {
            super::limit_size(&attachment.at("status.attachmentMetadata"));
            attachment.at("status.attachError.message").max_length(1024);
            attachment.at("status.detachError.message").max_length(1024);
        })
    }],
    returns_deleted: true,
    columns: &[
        columns::NAME,
        Column { format: "name", ..Column::text("Attacher", |it, _| it["spec"]["attacher"].clone()) },
        Column::text("PV", |it, _| it["spec"]["source"]["persistentVolumeName"].text().into()),
        Column::text("Node", |it, _| it["spec"]["nodeName"].clone()),
        cells::boolean("Attached", |it, _| it["status"]["attached"].flag().into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn validate(attachment: &Field) {
    const EITHER: &str = "must specify exactly one of inlineVolumeSpec and persistentVolumeName";
    let (spec, attacher, source) =
        (attachment.at("spec"), attachment.at("spec.attacher"), attachment.at("spec.source"));
    spec.immutable();
    spec.at("nodeName").check(names::dns_subdomain);
    attacher.need();
    if attachment.old.is_none() {
        grammar::driver_name(&attacher, attacher.text());
        source.at("persistentVolumeName").check_given(names::dns_subdomain);
    }
    match (source.given("persistentVolumeName"), source.given("inlineVolumeSpec")) {
        (Some(name), None) => _ = name.need(),
        (None, Some(volume)) => core::volume::validate_spec(&volume),
        (None, None) => source.required(EITHER),
        (Some(_), Some(_)) => source.forbidden(EITHER),
    }
}
