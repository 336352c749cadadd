//! From a pod's and a container's security contexts to what the runtime enforces.

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, Pod, SELinuxOptions};
use coracle_image::Image;
use coracle_runtime::{Profile, SeLinux, Security, apparmor};

use super::{containers, sysctls};
use crate::{Config, Settings, machine};

/// The reason and the message for a pod whose settings this node can never enforce.
pub fn check_enforceable(pod: &Pod, settings: &Settings) -> Result<(), (&'static str, String)> {
    sysctls::of(pod, &settings.allowed_unsafe_sysctls).map_err(|error| ("SysctlForbidden", error.to_string()))?;
    let is_confined =
        |container| apparmor_profile(pod, container).is_some_and(|profile| profile != Profile::Unconfined);
    if containers::planned(pod).any(is_confined) && !apparmor::is_enabled() {
        return Err(("AppArmor", "Cannot enforce AppArmor: AppArmor is not enabled on the host".into()));
    }
    Ok(())
}

fn profile(kind: &str, local: impl FnOnce() -> String) -> Profile {
    match kind {
        "Unconfined" => Profile::Unconfined,
        "Localhost" => Profile::Local(local()),
        _ => Profile::RuntimeDefault,
    }
}

fn apparmor_profile(pod: &Pod, container: &Container) -> Option<Profile> {
    let (shared, own) = (pod.spec.or_empty().security_context.or_empty(), container.security_context.or_empty());
    let named = own.app_armor_profile.as_ref().or(shared.app_armor_profile.as_ref())?;
    Some(profile(&named.type_, || named.localhost_profile.or_empty().into()))
}

/// A container's, or with `None` the pod's.
pub fn selinux(pod: &Pod, container: Option<&Container>) -> Option<SeLinux> {
    let own = container.and_then(|it| it.security_context.or_empty().se_linux_options.as_ref());
    let options = own.or(pod.spec.or_empty().security_context.or_empty().se_linux_options.as_ref());
    let SELinuxOptions { user, role, type_, level } = options.filter(|_| machine::has_selinux())?.clone();
    let [user, role, kind, level] = [user, role, type_, level].map(Option::unwrap_or_default);
    Some(SeLinux { user, role, kind, level })
}

fn check_non_root(user: Option<u32>, image: &Image) -> anyhow::Result<()> {
    ensure!(user != Some(0), "container's runAsUser breaks non-root policy; choose another user");
    let named = image.run.user.or_empty().split(':').next().filter(|name| !name.is_empty()).unwrap_or("0");
    let uid = user.or(named.parse().ok()).with_context(|| {
        format!("container has runAsNonRoot and image has non-numeric user ({named}), cannot verify user is non-root")
    })?;
    ensure!(uid != 0, "container has runAsNonRoot and image will run as root; set runAsUser");
    Ok(())
}

pub fn resolve(pod: &Pod, container: &Container, image: &Image, config: &Config) -> anyhow::Result<Security> {
    let (shared, own) = (pod.spec.or_empty().security_context.or_empty(), container.security_context.or_empty());
    let id = |number: i64| u32::try_from(number).with_context(|| format!("{number} is not a user or group id"));
    let user = own.run_as_user.or(shared.run_as_user).map(id).transpose()?;
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        check_non_root(user, image)?;
    }
    let seccomp = own.seccomp_profile.as_ref().or(shared.seccomp_profile.as_ref()).map(|named| {
        profile(&named.type_, || format!("{}/seccomp/{}", config.root.display(), named.localhost_profile.or_empty()))
    });
    let usual = |is_on| if is_on { Profile::RuntimeDefault } else { Profile::Unconfined };
    let extra_groups = shared.supplemental_groups.or_empty().iter().chain(&shared.fs_group);
    Ok(Security {
        user,
        group: own.run_as_group.or(shared.run_as_group).map(id).transpose()?,
        extra_groups: extra_groups.copied().map(id).collect::<Result<_, _>>()?,
        only_given_groups: shared.supplemental_groups_policy.or_empty() == "Strict",
        add_capabilities: own.capabilities.or_empty().add.or_empty().to_vec(),
        drop_capabilities: own.capabilities.or_empty().drop.or_empty().to_vec(),
        selinux: selinux(pod, Some(container)),
        privileged: own.privileged == Some(true),
        unmasked_proc: own.proc_mount.or_empty() == "Unmasked",
        read_only_root: own.read_only_root_filesystem == Some(true),
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        seccomp: seccomp.unwrap_or(usual(config.settings.seccomp_default)),
        apparmor: apparmor_profile(pod, container)
            .unwrap_or_else(|| usual(config.settings.apparmor_default && apparmor::has_default())),
    })
}
