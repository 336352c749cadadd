//! A volume that is mounted with an SELinux context has one label for all of its files, and so for all of its pods.

use coracle_runtime::SeLinux;

const ERRORS: &str = "volume_manager_selinux_volume_context_mismatch_errors_total";
const WARNINGS: &str = "volume_manager_selinux_volume_context_mismatch_warnings_total";
const ADMITTED: &str = "volume_manager_selinux_volumes_admitted_total";

#[derive(Default)]
pub struct Labelling {
    /// Empty if the runtime is left to choose one.
    pub(super) label: String,
    driver_can_mount: bool,
    /// The label is a mount option. Otherwise the runtime labels each file.
    is_by_mount: bool,
}

/// As the metrics name an access mode.
pub(super) fn short(access_mode: &str) -> String {
    access_mode.chars().filter(char::is_ascii_uppercase).collect::<String>().replace('M', "X")
}

impl Labelling {
    pub fn new(
        options: Option<&SeLinux>,
        driver_can_mount: bool,
        access_modes: &[String],
        change_policy: &str,
    ) -> Self {
        let label = options.filter(|it| !it.level.is_empty()).map(|SeLinux { user, level, .. }| {
            format!("{}:object_r:container_file_t:{level}", if user.is_empty() { "system_u" } else { user })
        });
        let driver_can_mount = driver_can_mount && change_policy != "Recursive";
        let is_by_mount = driver_can_mount && access_modes == ["ReadWriteOncePod"];
        Self { label: label.unwrap_or_default(), driver_can_mount, is_by_mount }
    }

    pub fn mount_option(&self) -> Option<String> {
        (self.is_by_mount && !self.label.is_empty()).then(|| format!("context=\"{}\"", self.label))
    }

    /// Judges a pod's first use of a volume that `others` have with their labels. Also returns the counter to raise.
    pub(super) fn join<'a>(
        &self,
        volume: &str,
        mut others: impl Iterator<Item = &'a str>,
    ) -> (Option<&'static str>, anyhow::Result<()>) {
        // It goes into a list of options, in quotes.
        if self.label.contains(|letter: char| letter == '"' || !letter.is_ascii_graphic()) {
            return (None, Err(anyhow::anyhow!("{:?} is no SELinux label; correct seLinuxOptions", self.label)));
        }
        match others.find(|other| *other != self.label).filter(|_| self.driver_can_mount) {
            Some(other) if self.is_by_mount => (
                Some(ERRORS),
                Err(anyhow::anyhow!("conflicting SELinux labels of volume {volume}: {other:?} and {:?}", self.label)),
            ),
            Some(_) => (Some(WARNINGS), Ok(())),
            None => ((!self.label.is_empty()).then_some(ADMITTED), Ok(())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelling(level: &str, mode: &str, policy: &str) -> Labelling {
        Labelling::new(Some(&SeLinux { level: level.into(), ..SeLinux::default() }), true, &[mode.into()], policy)
    }

    #[test]
    fn only_a_volume_for_one_pod_is_labelled_by_its_mount() {
        let option = labelling("s0:c1,c2", "ReadWriteOncePod", "").mount_option();
        assert_eq!(option.unwrap(), r#"context="system_u:object_r:container_file_t:s0:c1,c2""#);
        for (level, mode, policy) in
            [("s0", "ReadWriteOnce", ""), ("s0", "ReadWriteOncePod", "Recursive"), ("", "ReadWriteOncePod", "")]
        {
            assert_eq!(labelling(level, mode, policy).mount_option(), None);
        }
    }

    #[test]
    fn another_label_is_an_error_where_the_mount_has_it_and_else_a_warning() {
        let first = labelling("s0:c1", "ReadWriteOncePod", "").label;
        let join = |level, mode| labelling(level, mode, "").join("disk", [&*first].into_iter());
        let (metric, outcome) = join("s0:c2", "ReadWriteOncePod");
        assert_eq!(metric, Some(ERRORS));
        assert!(outcome.unwrap_err().to_string().starts_with("conflicting SELinux labels of volume disk: "));
        assert!(matches!(join("s0:c2", "ReadWriteMany"), (Some(WARNINGS), Ok(()))));
        assert!(matches!(join("s0:c1", "ReadWriteOncePod"), (Some(ADMITTED), Ok(()))));
        assert!(join("s0\",rw,\"", "ReadWriteOncePod").1.is_err());
        assert_eq!(["ReadWriteMany", "ReadWriteOncePod"].map(short), ["RWX", "RWOP"]);
    }
}
