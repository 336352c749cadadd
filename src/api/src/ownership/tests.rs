use super::*;

fn writer(manager: &str) -> Writer<'_> {
    Writer {
        schema: Form::Builtin(Type::named("core.v1.Pod").unwrap()),
        api_version: "v1",
        manager,
        subresource: "",
        unowned: &["status"],
        now: Timestamp::UNIX_EPOCH,
    }
}

fn apply(manager: &str, live: Option<&Value>, spec: Value, force: bool) -> Result<Value, Status> {
    let mut object = writer(manager).apply(
        live,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}),
        force,
    )?;
    schema::normalize(&mut object, Type::named("core.v1.Pod").unwrap()).unwrap();
    Ok(object)
}

fn owned(object: &Value, manager: &str) -> Vec<String> {
    managers::read(object)
        .unwrap()
        .iter()
        .filter(|entry| entry.manager == manager)
        .flat_map(|entry| entry.fields.paths())
        .collect()
}

#[test]
fn a_changed_field_conflicts_until_it_is_forced() {
    let image = |image: &str| json!({"containers": [{"name": "web", "image": image}]});
    let first = apply("one", None, image("1"), false).unwrap();
    let shared = apply("two", Some(&first), image("1"), false).unwrap();
    let refusal = apply("two", Some(&shared), image("2"), false).unwrap_err();
    assert_eq!(
        refusal.message,
        r#"Apply failed with 1 conflict: conflict with "one": .spec.containers[name="web"].image"#
    );
    let forced = apply("two", Some(&shared), image("2"), true).unwrap();
    assert_eq!(owned(&forced, "one"), [r#".spec.containers[name="web"]"#, r#".spec.containers[name="web"].name"#]);
}

#[test]
fn what_is_no_longer_applied_goes_unless_another_owns_it() {
    let first = apply(
        "one",
        None,
        json!({"hostname": "h", "subdomain": "s", "containers": [{"name": "a"}, {"name": "b"}]}),
        false,
    )
    .unwrap();
    let second = apply("two", Some(&first), json!({"hostname": "h", "containers": [{"name": "c"}]}), false).unwrap();
    let third = apply("one", Some(&second), json!({"containers": [{"name": "b"}]}), false).unwrap();
    assert_eq!(
        third["spec"],
        json!({"hostname": "h", "containers": [{"name": "b", "resources": {}}, {"name": "c", "resources": {}}]})
    );
}

#[test]
fn an_update_takes_what_it_changes() {
    let applied = apply("one", None, json!({"hostname": "h", "subdomain": "s"}), false).unwrap();
    let mut edited = applied.clone();
    edited["spec"]["hostname"] = "other".into();
    edited["metadata"]["labels"] = json!({"a": "b"});
    edited["status"]["phase"] = "Running".into();
    writer("editor").track(Some(&applied), &mut edited);
    assert_eq!(owned(&edited, "editor"), [".metadata.labels", ".metadata.labels.a", ".spec.hostname"]);
    assert_eq!(owned(&edited, "one"), [".spec.subdomain"]);

    let mut cleared = edited.clone();
    cleared["metadata"]["managedFields"] = json!([{}]);
    writer("editor").track(Some(&edited), &mut cleared);
    assert!(
        apply("one", Some(&cleared), json!({"hostname": "h"}), false)
            .unwrap_err()
            .message
            .contains("before-first-apply")
    );
}

#[test]
fn kubectl_takes_over_from_its_client_side_self() {
    let last = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"hostname": "h", "subdomain": "s"}}).to_string();
    let mut live =
        json!({"metadata": {"annotations": {LAST_APPLIED: last}}, "spec": {"hostname": "h", "subdomain": "edited"}});
    writer("kubectl-client-side-apply").track(None, &mut live);
    let upgraded = apply("kubectl", Some(&live), json!({"hostname": "new"}), false).unwrap();
    assert!(upgraded["metadata"]["annotations"][LAST_APPLIED].text().contains("new"));
    assert_eq!(apply("kubectl", Some(&live), json!({"subdomain": "new"}), false).unwrap_err().code, 409);
}
