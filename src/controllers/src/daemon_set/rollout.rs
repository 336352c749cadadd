//! Which nodes gain a pod, and which pods go.

use coracle_api::access::{OrEmpty, scaled};
use coracle_api::types::apps::v1::DaemonSetSpec;
use coracle_api::types::core::v1::Pod;
use coracle_api::{View, pod};

use super::placement::Fit;
use crate::pods::Availability;

/// A node and the set's pods there, by whether they have the latest template. Those worth most come first.
pub struct Post<'a> {
    pub node: &'a str,
    pub fit: Fit,
    pub new: Vec<&'a View<Pod>>,
    pub old: Vec<&'a View<Pod>>,
}

impl<'a> Post<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a View<Pod>> {
        self.old.iter().chain(&self.new).copied()
    }
}

#[derive(Default)]
pub struct Changes<'a> {
    pub vacant: Vec<&'a str>,
    pub dismissed: Vec<&'a View<Pod>>,
}

fn active<'a>(pods: &[&'a View<Pod>]) -> Vec<&'a View<Pod>> {
    pods.iter().copied().filter(|pod| pod::is_active(pod)).collect()
}

pub fn changes<'a>(spec: &DaemonSetSpec, posts: &[Post<'a>], availability: Availability) -> Changes<'a> {
    let strategy = spec.update_strategy.or_empty();
    let (is_rolling, limits) = (strategy.type_.or_empty() != "OnDelete", strategy.rolling_update.or_empty());
    let wanted = posts.iter().filter(|post| post.fit == Fit::Wanted).count() as i32;
    let surge = if is_rolling { scaled(limits.max_surge.as_ref(), wanted, true) } else { 0 };
    // With a surge it counts nodes whose new pod is not yet available; without, nodes that have no available pod.
    let mut budget = if surge > 0 { surge } else { scaled(limits.max_unavailable.as_ref(), wanted, true).max(1) };
    let (mut changes, mut outdated) = (Changes::default(), Vec::new());
    for post in posts {
        let (new, old) = (active(&post.new), active(&post.old));
        let kept = usize::from(post.fit != Fit::Unwanted);
        changes.dismissed.extend(new.iter().skip(kept).chain(old.iter().skip(kept)));
        if post.fit != Fit::Wanted {
            continue;
        } else if post.pods().next().is_none() {
            changes.vacant.push(post.node);
        }
        let is_available = |pod: &&View<Pod>| availability.holds(pod);
        match (new.first(), old.first()) {
            (Some(new), Some(old)) if surge == 0 || is_available(new) || !is_available(old) => {
                changes.dismissed.push(old)
            }
            (Some(_), Some(_)) => budget -= 1,
            (None, Some(_)) if !is_rolling => {}
            (None, Some(old)) if is_available(old) => outdated.push((post.node, *old)),
            (None, Some(_)) if surge > 0 => changes.vacant.push(post.node),
            (None, Some(old)) => {
                changes.dismissed.push(old);
                budget -= 1;
            }
            (new, None) => budget -= i32::from(surge == 0 && !new.is_some_and(is_available)),
        }
    }
    for (node, old) in outdated.into_iter().take(budget.max(0) as usize) {
        if surge > 0 { changes.vacant.push(node) } else { changes.dismissed.push(old) }
    }
    changes
}
