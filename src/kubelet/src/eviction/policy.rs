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

/// The node is short when less is free than both a share of the whole and an amount.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub signal: Signal,
    percent: f64,
    at_most: i64,
}

impl Threshold {
    /// A share alone would call a big disk full while it has room for years.
    pub fn usual() -> Vec<Self> {
        let amounts =
            [(Signal::Memory, 100 << 20), (Signal::Disk, 2 << 30), (Signal::Inodes, 50_000), (Signal::Processes, 500)];
        amounts.map(|(signal, at_most)| Self { signal, percent: 5.0, at_most }).into()
    }

    pub fn amount(&self, total: i64) -> i64 {
        ((total as f64 * self.percent / 100.0) as i64).min(self.at_most)
    }
}

/// Such as `memory.available<100Mi` or `nodefs.available<5%`.
impl FromStr for Threshold {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, level) = text.split_once('<').ok_or(())?;
        let (_, signal) = *SIGNALS.iter().find(|(own, _)| *own == name.trim()).ok_or(())?;
        let (percent, at_most) = match level.trim().strip_suffix('%') {
            // As in Kubernetes, 100% turns the threshold off.
            Some("100") => (0.0, 0),
            Some(percent) => (percent.parse().map_err(drop)?, i64::MAX),
            None => (100.0, level.trim().parse::<Quantity>().map_err(drop)?.units()),
        };
        ((0.0..=100.0).contains(&percent) && at_most >= 0).then_some(Self { signal, percent, at_most }).ok_or(())
    }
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
