//! How large each ReplicaSet should be next.

use std::cmp::Reverse;

use super::sets::{DESIRED_REPLICAS, MAX_REPLICAS, Rollout, annotation, available, size};

pub struct Sizes {
    /// Absent while there should be no new ReplicaSet yet.
    pub new: Option<i64>,
    pub old: Vec<i64>,
}

pub fn sizes(rollout: &Rollout, old_pods_remain: impl FnOnce() -> bool) -> Sizes {
    let was_rescaled = rollout.all().any(|set| {
        size(set) > 0 && annotation(set, DESIRED_REPLICAS).is_some_and(|desired| desired != rollout.replicas())
    });
    if rollout.is_paused() || was_rescaled {
        let mut old = in_proportion(rollout);
        Sizes { new: rollout.new.as_ref().and_then(|_| old.pop()), old }
    } else if rollout.is_rolling() {
        rolling(rollout)
    } else {
        let waits = rollout.old.iter().any(|set| size(set) > 0) || old_pods_remain();
        Sizes {
            new: if waits { rollout.new.as_ref().map(|set| size(set)) } else { Some(rollout.replicas()) },
            old: vec![0; rollout.old.len()],
        }
    }
}

/// Grows the new set into the surge, and shrinks the old ones by as much as availability allows.
fn rolling(rollout: &Rollout) -> Sizes {
    let (replicas, (surge, unavailable)) = (rollout.replicas(), rollout.leeway());
    let mut old: Vec<_> = rollout.old.iter().map(|set| size(set)).collect();
    let (current, total) = (rollout.new.as_ref().map(|set| size(set)), rollout.all().map(|set| size(set)).sum::<i64>());
    let new = Some((current.unwrap_or(0) + (replicas + surge - total).max(0)).min(replicas));
    if new != current {
        return Sizes { new, old };
    }
    // A status may still count pods that an earlier step has taken away.
    let usable = |set: &coracle_api::View<_>| available(set).min(size(set));
    let floor = replicas - unavailable;
    let mut budget = (old.iter().sum::<i64>() + rollout.new.as_ref().map_or(0, usable) - floor).max(0);
    // Unavailable pods cost no availability, so they go first.
    for keeps_available in [true, false] {
        for (size, set) in old.iter_mut().zip(&rollout.old) {
            let cut = budget.min(*size - if keeps_available { usable(set) } else { 0 });
            (*size, budget) = (*size - cut, budget - cut);
        }
    }
    Sizes { new, old }
}

/// Follows a change of the replica count without advancing the rollout. In the order of [`Rollout::all`].
fn in_proportion(rollout: &Rollout) -> Vec<i64> {
    let (sets, replicas) = (Vec::from_iter(rollout.all()), rollout.replicas());
    let mut sizes: Vec<_> = sets.iter().map(|set| size(set)).collect();
    let mut active: Vec<_> = (0..sets.len()).filter(|index| sizes[*index] > 0).collect();
    let new_is_full = rollout.new.as_ref().is_some_and(|set| size(set) == replicas && available(set) == replicas);
    if active.len() <= 1 || new_is_full {
        let only = if active.len() == 1 && !new_is_full { active[0] } else { sets.len().saturating_sub(1) };
        return (0..sets.len()).map(|index| if index == only { replicas } else { 0 }).collect();
    }
    let (total, allowed) = (sizes.iter().sum::<i64>(), if replicas == 0 { 0 } else { replicas + rollout.leeway().0 });
    let mut left = allowed - total;
    // Largest first; among equals, growth favours the newer and shrinking the older.
    active.sort_by_key(|index| (Reverse(sizes[*index]), *index as i64 * -left.signum()));
    for &index in &active {
        let before = annotation(sets[index], MAX_REPLICAS).filter(|before| *before > 0).unwrap_or(total);
        let share = (sizes[index] as f64 * allowed as f64 / before as f64).round() as i64 - sizes[index];
        let change = share.clamp(left.min(0), left.max(0));
        (sizes[index], left) = (sizes[index] + change, left - change);
    }
    sizes[active[0]] = (sizes[active[0]] + left).max(0);
    sizes
}
