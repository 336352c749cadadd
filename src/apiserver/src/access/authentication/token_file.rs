//! Fixed tokens, from lines of `token,user,uid,"group,group"`.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use coracle_api::User;

/// Users by the digest of their token.
#[derive(Default)]
pub struct TokenFile(HashMap<[u8; 32], User>);

impl TokenFile {
    /// Errors name the line and never quote it.
    pub fn parse(content: &[u8]) -> anyhow::Result<Self> {
        let mut users = HashMap::new();
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(content);
        for record in reader.records() {
            let record = record?;
            let line = record.position().map_or(0, csv::Position::line);
            let (token, name, uid, groups) = match record.iter().collect::<Vec<_>>()[..] {
                [token, name, uid] => (token, name, uid, ""),
                [token, name, uid, groups] => (token, name, uid, groups),
                _ => bail!("line {line} must be token,user,uid or token,user,uid,\"group,group\""),
            };
            ensure!(!token.is_empty() && !name.is_empty(), "line {line} needs a token and a user");
            let groups: Vec<_> = groups.split(',').filter(|group| !group.is_empty()).collect();
            let user = User { uid: uid.into(), ..User::new(name, &groups) };
            let is_new = users.insert(coracle_pki::sha256(token.as_bytes()), user).is_none();
            ensure!(is_new, "line {line} repeats a token; give each user their own");
        }
        Ok(Self(users))
    }

    pub(super) fn user(&self, digest: &[u8; 32]) -> Option<&User> {
        self.0.get(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_people_save_them() {
        let file = TokenFile::parse("\u{feff}one,ada,1,\"ops,dev\"\r\n\r\ntwo,bob,2".as_bytes()).unwrap();
        let user = |token: &str| file.user(&coracle_pki::sha256(token.as_bytes()));
        assert_eq!(user("one").unwrap().groups, ["ops", "dev", User::AUTHENTICATED]);
        assert_eq!(user("two").unwrap().name, "bob");
        assert!(user("").is_none());
    }

    #[test]
    fn a_bad_line_is_named_without_its_token() {
        for second in ["hush,bob", "hush,bob,2,ops,dev", "hush,,2", "one,bob,2"] {
            let error = TokenFile::parse(format!("one,ada,1\n{second}\n").as_bytes()).err().unwrap().to_string();
            assert!(error.starts_with("line 2") && !error.contains("hush"), "{error}");
        }
    }
}
