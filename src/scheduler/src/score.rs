//! Chooses among the nodes that fit. Each measure runs from 0 to 100, and has upstream's default weight.

use std::cmp::Reverse;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::{placement, pod};
use coracle_client::Snapshot;

use crate::cluster::Candidate;
use crate::fit::Applicant;
use crate::spread::Spread;

/// Images below the first size give no advantage, and above the second, for each container, no more.
const IMAGE_BYTES: (i64, i64) = (23 << 20, 1000 << 20);

/// `fitting` and the result are places in `all`. Of equals, the node with the fewest pods wins.
pub fn best(applicant: &Applicant, fitting: &[usize], all: &[Arc<Candidate>], snapshot: &Snapshot) -> Option<usize> {
    if fitting.len() <= 1 {
        return fitting.first().copied();
    }
    let nodes: Vec<_> = fitting.iter().map(|index| &*all[*index]).collect();
    let each =
        |measure: fn(&Applicant, &Candidate) -> i64| Vec::from_iter(nodes.iter().map(|node| measure(applicant, node)));
    let measures = [
        (-3, relative(each(unwelcome_taints), false)),
        (2, relative(each(preferred_node), false)),
        (2, relative(each(|applicant, node| applicant.neighbours.liking(node)), true)),
        (2, Spread::preferred(&applicant.own.pod, all, snapshot).scores(&nodes)),
        (1, each(room_left)),
        (1, each(balance)),
        (1, images_at_hand(applicant, &nodes, all)),
    ];
    let total = |place: usize| measures.iter().map(|(weight, scores)| weight * scores[place]).sum::<i64>();
    (0..nodes.len())
        .min_by_key(|place| (Reverse(total(*place)), nodes[*place].residents.len()))
        .map(|place| fitting[place])
}

/// The highest becomes 100. Zero stays zero, unless `from_lowest` puts the lowest there.
fn relative(mut scores: Vec<i64>, from_lowest: bool) -> Vec<i64> {
    let low = scores.iter().copied().min().filter(|_| from_lowest).unwrap_or(0);
    let span = scores.iter().max().map_or(0, |high| high - low);
    scores.iter_mut().for_each(|score| *score = (100 * (*score - low)).checked_div(span).unwrap_or(0));
    scores
}

fn unwelcome_taints(applicant: &Applicant, node: &Candidate) -> i64 {
    let taints = node.node.spec.or_empty().taints.or_empty().iter().filter(|taint| taint.effect == "PreferNoSchedule");
    taints.filter(|taint| !pod::tolerates(applicant.spec.tolerations.or_empty(), taint)).count() as i64
}

fn preferred_node(applicant: &Applicant, node: &Candidate) -> i64 {
    let terms = &applicant
        .spec
        .affinity
        .or_empty()
        .node_affinity
        .or_empty()
        .preferred_during_scheduling_ignored_during_execution;
    let met = terms.or_empty().iter().filter(|term| placement::matches_term(&term.preference, node.node.meta()));
    met.map(|term| i64::from(term.weight)).sum()
}

/// The shares of the node's CPU and memory that would be taken.
fn fullness(node: &Candidate, used: [i64; 2], wanted: [i64; 2]) -> [f64; 2] {
    let all = [node.allocatable.cpu, node.allocatable.memory];
    [0, 1].map(|index| ((used[index] as f64 + wanted[index] as f64) / all[index] as f64).min(1.))
}

fn room_left(applicant: &Applicant, node: &Candidate) -> i64 {
    fullness(node, node.nominal, applicant.own.nominal).iter().map(|share| ((1. - share) * 100.) as i64).sum::<i64>()
        / 2
}

fn balance(applicant: &Applicant, node: &Candidate) -> i64 {
    let wanted = [applicant.own.requests.cpu, applicant.own.requests.memory];
    let [cpu, memory] = fullness(node, [node.used.cpu, node.used.memory], wanted);
    if wanted == [0, 0] { 0 } else { (100. - (cpu - memory).abs() * 50.) as i64 }
}

/// An image that few nodes have counts for less, or those would get every pod.
fn images_at_hand(applicant: &Applicant, nodes: &[&Candidate], all: &[Arc<Candidate>]) -> Vec<i64> {
    let containers: Vec<_> =
        applicant.spec.containers.iter().chain(applicant.spec.init_containers.or_empty()).collect();
    let mut bytes = vec![0_i64; nodes.len()];
    for container in &containers {
        let given = container.image.or_empty();
        let name = if given.rfind(':') > given.rfind('/') { given.to_owned() } else { format!("{given}:latest") };
        let size = |node: &Candidate| {
            node.node
                .status
                .or_empty()
                .images
                .or_empty()
                .iter()
                .find(|image| image.names.or_empty().contains(&name))?
                .size_bytes
        };
        let share = all.iter().filter(|node| size(node).is_some()).count() as f64 / all.len() as f64;
        for (sum, node) in bytes.iter_mut().zip(nodes).filter(|_| share > 0.) {
            *sum = sum.saturating_add((size(node).unwrap_or(0) as f64 * share) as i64);
        }
    }
    let (least, most) = (IMAGE_BYTES.0, IMAGE_BYTES.1 * containers.len().max(1) as i64);
    bytes.into_iter().map(|sum| 100 * (sum.clamp(least, most) - least) / (most - least)).collect()
}
