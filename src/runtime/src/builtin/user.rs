//! Resolves who a container runs as, from the image's own `/etc/passwd` and `/etc/group`.

use std::io::Read;
use std::path::PathBuf;

use anyhow::Context;

use crate::{Security, User};

#[derive(Debug, PartialEq)]
pub struct Account {
    pub user: User,
    pub home: String,
}

/// The highest layer that has the file decides. No link is followed, since it could lead to the host.
pub fn read_etc(layers: &[PathBuf], name: &str) -> String {
    let mut text = Vec::new();
    for etc in layers.iter().rev().map(|layer| layer.join("etc")).filter(|etc| !etc.is_symlink()) {
        if let Ok(found) = etc.join(name).symlink_metadata() {
            if found.is_file()
                && let Ok(file) = std::fs::File::open(etc.join(name))
            {
                file.take(8 << 20).read_to_end(&mut text).ok();
            }
            break;
        }
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// `image_user` is `USER[:GROUP]`, by name or number.
pub fn resolve(image_user: &str, security: &Security, passwd: &str, group_file: &str) -> anyhow::Result<Account> {
    fn rows(table: &str, width: usize) -> impl Iterator<Item = Vec<&str>> {
        table.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(move |row| row.len() >= width)
    }
    let number = |table: &str, name: &str, file: &str| {
        let found = name.parse().ok().or_else(|| rows(table, 3).find(|row| row[0] == name)?[2].parse().ok());
        found.with_context(|| format!("the image runs as {name:?}, which its {file} lacks"))
    };
    let (user_name, group_name) = image_user.split_once(':').unwrap_or((image_user, ""));
    let uid = match security.user {
        Some(uid) => uid,
        None if user_name.is_empty() => 0,
        None => number(passwd, user_name, "/etc/passwd")?,
    };
    let account = rows(passwd, 6).find(|row| row[2].parse() == Ok(uid));
    let gid = match security.group {
        Some(gid) => gid,
        None if security.user.is_none() && !group_name.is_empty() => number(group_file, group_name, "/etc/group")?,
        None => account.as_ref().and_then(|account| account[3].parse().ok()).unwrap_or(0),
    };
    let is_member =
        |row: &Vec<&str>| account.as_ref().is_some_and(|account| row[3].split(',').any(|member| member == account[0]));
    let memberships = rows(group_file, 4)
        .filter(|row| !security.only_given_groups && is_member(row))
        .filter_map(|row| row[2].parse().ok());
    let mut groups: Vec<u32> = memberships.chain([gid]).chain(security.extra_groups.iter().copied()).collect();
    groups.sort_unstable();
    groups.dedup();
    Ok(Account {
        user: User { uid, gid, groups },
        home: account.map_or(if uid == 0 { "/root" } else { "/" }, |account| account[5]).to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_from_the_image_and_the_pod_overrides_them() {
        let resolve = |user, security| {
            resolve(user, &security, "web:x:33:34::/srv:/bin/sh\n", "logs:x:4:other,web\nstaff:x:50:\n")
        };
        assert_eq!(
            resolve("web", Security::default()).unwrap(),
            Account { user: User { uid: 33, gid: 34, groups: vec![4, 34] }, home: "/srv".into() }
        );
        assert_eq!(resolve("web:staff", Security::default()).unwrap().user.gid, 50);
        let strict = Security { only_given_groups: true, ..Security::default() };
        assert_eq!(resolve("web", strict).unwrap().user.groups, [34]);
        let overridden = Security { user: Some(1000), extra_groups: vec![9], ..Security::default() };
        assert_eq!(
            resolve("web:staff", overridden).unwrap(),
            Account { user: User { uid: 1000, gid: 0, groups: vec![0, 9] }, home: "/".into() }
        );
        assert!(resolve("nobody", Security::default()).unwrap_err().to_string().contains("/etc/passwd lacks"));
    }
}
