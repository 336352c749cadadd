//! When the node is short of something, and which pod goes first.

use std::cmp::Reverse;
use std::str::FromStr;
use std::time::Duration;

use coracle_api::Quantity;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Memory,
    Disk,
    Inodes,
    Processes,
}

/// Images and pods' files share the data folder's disk.
const SIGNALS: [(&str, Signal); 6] = [
    ("memory.available", Signal::Memory),
    ("nodefs.available", Signal::Disk),
    ("imagefs.available", Signal::Disk),
    ("nodefs.inodesFree", Signal::Inodes),
    ("imagefs.inodesFree", Signal::Inodes),
    ("pid.available", Signal::Processes),
];

impl FromStr for Signal {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        SIGNALS.iter().find(|(own, _)| *own == name.trim()).map(|(_, signal)| *signal).ok_or(())
    }
}

impl Signal {
    pub fn condition(self) -> Condition {
        match self {
            Self::Memory => Condition::Memory,
            Self::Disk | Self::Inodes => Condition::Disk,
            Self::Processes => Condition::Processes,
        }
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
            Self::Inodes => "inodes",
            Self::Processes => "pids",
        }
    }
}

/// The lesser of a share of the whole and a fixed amount.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    percent: f64,
    at_most: i64,
}

impl Level {
    fn of(&self, total: i64) -> i64 {
        ((total as f64 * self.percent / 100.0) as i64).min(self.at_most)
    }
}

/// Such as `100Mi` or `5%`.
impl FromStr for Level {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (percent, at_most) = match text.trim().strip_suffix('%') {
            // As in Kubernetes, 100% turns a threshold off.
            Some("100") => (0.0, 0),
            Some(percent) => (percent.parse().map_err(drop)?, i64::MAX),
            None => (100.0, text.trim().parse::<Quantity>().map_err(drop)?.units()),
        };
        ((0.0..=100.0).contains(&percent) && at_most >= 0).then_some(Self { percent, at_most }).ok_or(())
    }
}

/// The node is short when less than a level is free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub signal: Signal,
    level: Level,
    /// For a soft one: how long it must be crossed before a pod goes.
    pub grace: Option<Duration>,
    /// Once it is crossed, it stays so until this much more is free.
    pub reclaim: Level,
}

impl Threshold {
    fn hard(signal: Signal, level: Level) -> Self {
        Self { signal, level, grace: None, reclaim: Level::default() }
    }

    /// A share alone would call a big disk full while it has room for years.
    pub fn usual() -> Vec<Self> {
        let amounts =
            [(Signal::Memory, 100 << 20), (Signal::Disk, 2 << 30), (Signal::Inodes, 50_000), (Signal::Processes, 500)];
        amounts.map(|(signal, at_most)| Self::hard(signal, Level { percent: 5.0, at_most })).into()
    }

    pub fn amount(&self, total: i64) -> i64 {
        self.level.of(total)
    }

    /// `since` is when it was crossed, if it is, and is brought up to date.
    pub fn judge(&self, [total, available]: [i64; 2], since: &mut Option<Instant>, now: Instant) -> Option<Shortfall> {
        let needed = self.amount(total);
        let margin = since.map_or(0, |_| self.reclaim.of(total));
        *since = (needed > 0 && available < needed.saturating_add(margin)).then(|| since.unwrap_or(now));
        let is_due = now - (*since)? >= self.grace.unwrap_or_default();
        Some(Shortfall { signal: self.signal, needed, available, is_due, is_soft: self.grace.is_some() })
    }
}

/// Such as `memory.available<100Mi` or `nodefs.available<5%`.
impl FromStr for Threshold {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, level) = text.split_once('<').ok_or(())?;
        Ok(Self::hard(name.parse()?, level.parse()?))
    }
}

/// A threshold that is crossed.
pub struct Shortfall {
    pub signal: Signal,
    pub needed: i64,
    pub available: i64,
    /// A pod must go.
    pub is_due: bool,
    pub is_soft: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Memory,
    Disk,
    Processes,
}

impl Condition {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Processes];

    pub fn name(self) -> &'static str {
        ["MemoryPressure", "DiskPressure", "PIDPressure"][self as usize]
    }

    /// The reason and the message.
    pub fn explain(self, holds: bool) -> [&'static str; 2] {
        match (self, holds) {
            (Self::Memory, false) => ["KubeletHasSufficientMemory", "kubelet has sufficient memory available"],
            (Self::Memory, true) => ["KubeletHasInsufficientMemory", "kubelet has insufficient memory available"],
            (Self::Disk, false) => ["KubeletHasNoDiskPressure", "kubelet has no disk pressure"],
            (Self::Disk, true) => ["KubeletHasDiskPressure", "kubelet has disk pressure"],
            (Self::Processes, false) => ["KubeletHasSufficientPID", "kubelet has sufficient PID available"],
            (Self::Processes, true) => ["KubeletHasInsufficientPID", "kubelet has insufficient PID available"],
        }
    }
}

/// When the cause of each condition that holds was last seen.
#[derive(Clone, Default)]
pub struct Pressure([Option<Instant>; 3]);

impl Pressure {
    pub fn holds(&self, condition: Condition) -> bool {
        self.0[condition as usize].is_some()
    }

    /// Returns whether a condition has come or gone.
    pub fn observe(&mut self, short: &[Signal], now: Instant, transition: Duration) -> bool {
        let before = self.0.map(|seen| seen.is_some());
        self.0 = self.0.map(|seen| seen.filter(|seen| now - *seen < transition));
        short.iter().for_each(|signal| self.0[signal.condition() as usize] = Some(now));
        before != self.0.map(|seen| seen.is_some())
    }
}

/// A pod, and its share of what is short.
pub struct Candidate {
    pub uid: String,
    pub priority: i32,
    pub requested: i64,
    pub used: i64,
}

/// Pods that use more than they asked for go first, the least important of them before the greediest.
pub fn first_to_go(candidates: Vec<Candidate>) -> Option<Candidate> {
    candidates
        .into_iter()
        .min_by_key(|pod| (pod.used <= pod.requested, pod.priority, Reverse(pod.used.saturating_sub(pod.requested))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_big_disk_is_not_short_at_96_percent_but_a_small_one_is() {
        let disk = Threshold::usual()[1];
        let is_short = |total: i64| total / 25 < disk.amount(total);
        assert_eq!((is_short(4 << 40), is_short(8 << 30)), (false, true));
    }

    #[test]
    fn thresholds_are_amounts_or_shares() {
        let amount = |text: &str| text.parse::<Threshold>().ok().map(|threshold| threshold.amount(1 << 30));
        assert_eq!(amount("memory.available<100Mi"), Some(100 << 20));
        assert_eq!(amount("imagefs.available<25%"), Some(1 << 28));
        assert_eq!(["memory.available>1", "cpu<1", "pid.available<NaN%", "pid.available<-1"].map(amount), [None; 4]);
    }

    #[test]
    fn a_soft_threshold_waits_and_holds_until_enough_is_reclaimed() {
        let (mut soft, mut since, start) = ("pid.available<100".parse::<Threshold>().unwrap(), None, Instant::now());
        (soft.grace, soft.reclaim) = (Some(Duration::from_secs(30)), "50".parse().unwrap());
        let verdicts = [(0, 120), (10, 90), (30, 120), (40, 120), (50, 150), (60, 90)].map(|(second, available)| {
            soft.judge([1000, available], &mut since, start + Duration::from_secs(second)).map(|short| short.is_due)
        });
        assert_eq!(verdicts, [None, Some(false), Some(false), Some(true), None, Some(false)]);
    }

    #[test]
    fn a_condition_outlasts_its_cause() {
        let (mut pressure, start, minute) = (Pressure::default(), Instant::now(), Duration::from_secs(60));
        assert!(pressure.observe(&[Signal::Inodes], start, minute));
        assert!(!pressure.observe(&[], start + minute / 2, minute) && pressure.holds(Condition::Disk));
        assert!(pressure.observe(&[], start + minute, minute) && !pressure.holds(Condition::Disk));
    }

    #[test]
    fn a_pod_within_its_request_goes_last() {
        let first = |pods: &[(&str, i32, i64, i64)]| {
            let candidate = |&(uid, priority, requested, used): &(&str, _, _, _)| Candidate {
                uid: uid.into(),
                priority,
                requested,
                used,
            };
            first_to_go(pods.iter().map(candidate).collect()).unwrap().uid
        };
        assert_eq!(first(&[("within", 0, 100, 90), ("beyond", 5, 10, 11)]), "beyond");
        assert_eq!(first(&[("greedy", 5, 0, 90), ("minor", 0, 0, 1)]), "minor");
        assert_eq!(first(&[("modest", 0, 0, 1), ("greedy", 0, 0, 90)]), "greedy");
    }
}
