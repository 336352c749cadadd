//! The users and groups that exist for this process. In a user namespace those are few, and may be root alone.
//!
//! The kernel is asked once, so a process enters its namespace before it calls anything here.

use std::ops::Range;
use std::sync::LazyLock;

const ALL: Range<u32> = 0..u32::MAX;

pub static USERS: LazyLock<Ids> = LazyLock::new(|| Ids::read("/proc/self/uid_map"));
pub static GROUPS: LazyLock<Ids> = LazyLock::new(|| Ids::read("/proc/self/gid_map"));

pub struct Ids(Vec<Range<u32>>);

pub fn in_user_namespace() -> bool {
    USERS.0 != [ALL]
}

impl Ids {
    /// A kernel without user namespaces has no such file.
    fn read(file: &str) -> Self {
        std::fs::read_to_string(file).map_or(Self(vec![ALL]), |map| Self::parse(&map))
    }

    fn parse(map: &str) -> Self {
        let range = |line: &str| {
            let mut numbers = line.split_whitespace().filter_map(|number| number.parse::<u32>().ok());
            let (first, count) = (numbers.next()?, numbers.nth(1)?);
            Some(first..first.saturating_add(count))
        };
        Self(map.lines().filter_map(range).collect())
    }

    pub fn has(&self, id: u32) -> bool {
        self.0.iter().any(|range| range.contains(&id))
    }

    /// Root stands in for an id that does not exist.
    pub fn fit(&self, id: u32) -> u32 {
        if self.has(id) || !in_user_namespace() { id } else { 0 }
    }

    pub fn highest(&self) -> u32 {
        self.0.iter().map(|range| range.end.saturating_sub(1)).max().unwrap_or(0)
    }
}

#[test]
fn a_map_is_read_from_the_inside() {
    let ids = Ids::parse("         0       1000          1\n         1     100000      65536\n");
    assert_eq!([0, 1, 65536, 65537, 100000].map(|id| ids.has(id)), [true, true, true, false, false]);
    assert_eq!(ids.highest(), 65536);
}
